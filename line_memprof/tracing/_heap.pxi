# Walks over every object. Another thread may be building a tuple, which Python cannot finish while a list of ours
# refers to it. So these run no bytecode, and no other thread gets a turn, until that list is gone.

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


def references_outside(dict reached):
    """Among the objects whose ids are not in `reached`: the ids of each one's referrers, and each one's type.

    The collector has to be off, since it may run finalizers.
    """
    cdef dict referrers = {}, kinds = {}
    for one in <list>gc.get_objects():
        if id(one) not in reached and one is not referrers and one is not kinds:
            kinds[id(one)] = type(one)
            for other in <list>gc.get_referents(one):
                if id(other) not in reached:
                    referrers.setdefault(id(other), []).append(id(one))
    return referrers, kinds
