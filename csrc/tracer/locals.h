#pragma once

#include <Python.h>
#include <frameobject.h>

namespace lmp {

// A new reference to a local variable of the innermost Python frame.
inline PyObject* running_local(PyObject* name) {
  PyFrameObject* frame = PyEval_GetFrame();
#if PY_VERSION_HEX >= 0x030C0000
  return PyFrame_GetVar(frame, name);
#else
  PyObject* locals = PyObject_GetAttrString(reinterpret_cast<PyObject*>(frame), "f_locals");
  PyObject* value = locals ? PyObject_GetItem(locals, name) : nullptr;
  Py_XDECREF(locals);
  return value;
#endif
}

}  // namespace lmp
