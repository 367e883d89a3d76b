# Walks over every object. Another thread may be building a tuple, which Python cannot finish while a list of ours
# refers to it. So these run no bytecode, and no other thread gets a turn, until that list is gone.
# That rules out `id` and `gc.get_referents`: they call audit hooks, which are Python, and filelock installs one.

cdef extern from *:
    """
    #define lmp_traverse(one, visit, context) (Py_TYPE(one)->tp_traverse(one, visit, context))
    """
    int traverse "lmp_traverse"(object one, int (*visit)(PyObject*, void*) except -1, void* context) except -1


def instances_of(tuple kinds):
    """By each object's real type, since `isinstance` asks proxies for their class, which can run their code."""
    cdef list found = []
    cdef Py_ssize_t at
    kinds = tuple([kind for kind in kinds if isinstance(kind, type)])  # a test may have mocked torch
    for one in <list>gc.get_objects():
        for at in range(len(kinds)):
            if PyObject_TypeCheck(one, <PyTypeObject*>kinds[at]):
                found.append(one)
                break
    return found


cdef inline object identity_of(one):
    return <uintptr_t><PyObject*>one


cdef int gather_address(PyObject* referent, void* addresses) except -1:
    (<list>addresses).append(<uintptr_t>referent)
    return 0


def references_outside(dict reached):
    """Among the objects whose ids are not in `reached`: the ids of each one's referrers, and each one's type.

    The collector has to be off, since it may run finalizers.
    """
    cdef dict referrers = {}, kinds = {}
    for one in <list>gc.get_objects():
        identity = identity_of(one)
        if identity not in reached and one is not referrers and one is not kinds:
            kinds[identity] = type(one)
            referents = []
            traverse(one, gather_address, <void*>referents)
            for other in referents:
                if other not in reached:
                    referrers.setdefault(other, []).append(identity)
    return referrers, kinds
