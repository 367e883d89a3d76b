// Line events on Python 3.10 and 3.11, where a thread has room for one trace function.
//
// We take the function's place and leave its object, so sys.gettrace() is unchanged. Events are passed on to the
// tracer that we displaced, and when a debugger or coverage.py displaces us we take our place again.
#pragma once

#include <Python.h>
#include <frameobject.h>
#include <sched.h>

#include <cstring>
#include <unordered_map>

namespace lmp::settrace {

using Handler = int (*)(PyFrameObject* frame, int what);

#if PY_VERSION_HEX < 0x030C0000

inline Handler handler = nullptr;                                // null while off
inline std::unordered_map<const void*, Py_tracefunc> displaced;  // by key_of
inline thread_local bool passing_on = false;
inline thread_local Py_tracefunc displaced_profiler = nullptr;
inline int backward_depth = 0;

inline const void* key_of(PyThreadState* state, PyObject* object) {
  return object ? static_cast<void*>(object) : state;
}

inline void refresh(PyThreadState* state) {
#if PY_VERSION_HEX >= 0x030B0000
  PyThreadState_EnterTracing(state);
  PyThreadState_LeaveTracing(state);
#else
  state->cframe->use_tracing = !state->tracing && (state->c_tracefunc || state->c_profilefunc);
#endif
}

inline int trace(PyObject* object, PyFrameObject* frame, int what, PyObject* argument);

// True if we were not in place.
inline bool take_over(PyThreadState* state) {
  if (!handler || state->c_tracefunc == trace) return false;
  const void* key = key_of(state, state->c_traceobj);
  if (state->c_tracefunc) displaced[key] = state->c_tracefunc;
  else displaced.erase(key);
  state->c_tracefunc = trace;
  refresh(state);
  return true;
}

inline Py_tracefunc displaced_from(PyThreadState* state, PyObject* object) {
  const auto entry = displaced.find(key_of(state, object));
  return entry == displaced.end() ? nullptr : entry->second;
}

inline int trace(PyObject* object, PyFrameObject* frame, int what, PyObject* argument) {
  if (displaced.empty()) return handler ? handler(frame, what) : 0;
  // The displaced tracer may itself pass events on to us, as line_profiler does.
  const bool nested = passing_on;
  if (handler && !nested && handler(frame, what) < 0) return -1;
  PyThreadState* state = PyThreadState_Get();
  const Py_tracefunc other = displaced_from(state, object);
  if (!other) return 0;
  passing_on = true;
  const int result = other(object, frame, what, argument);
  passing_on = nested;
  take_over(state);
  return result;
}

// A native thread makes its state without the GIL, and Python 3.11 puts it first in the list before filling it in.
inline PyThreadState* first_thread() {
  PyThreadState* state = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
#if PY_VERSION_HEX >= 0x030B0000
  while (!__atomic_load_n(&state->_initialized, __ATOMIC_ACQUIRE) || !state->cframe) sched_yield();
#endif
  return state;
}

template <class Visit>
void for_each_thread(const Visit& visit) {
  for (PyThreadState* state = first_thread(); state; state = PyThreadState_Next(state)) visit(state);
}

// For a thread that we meet in a profile event, which comes just after the trace event that we missed.
inline int take_over_late(PyFrameObject* frame, int what) {
  const bool missed = take_over(PyThreadState_Get()) && (what == PyTrace_CALL || what == PyTrace_RETURN);
  return missed ? handler(frame, what) : 0;
}

inline int take_over_once(PyObject* object, PyFrameObject* frame, int what, PyObject* argument) {
  const Py_tracefunc other = PyThreadState_Get()->c_profilefunc = displaced_profiler;
  if (take_over_late(frame, what) < 0) return -1;
  return other ? other(object, frame, what, argument) : 0;
}

// The audit event comes before the change, so act at the next chance: a pending call, which is immediate but
// runs on the main thread only, or the thread's next call or return.
inline int on_audit(const char* event, PyObject*, void*) {
  if (!handler || passing_on || std::strcmp(event, "sys.settrace") != 0) return 0;
  Py_AddPendingCall([](void*) { return for_each_thread(take_over), 0; }, nullptr);
  PyThreadState* state = PyThreadState_Get();
  if (state->c_profilefunc != take_over_once) {
    displaced_profiler = state->c_profilefunc;
    state->c_profilefunc = take_over_once;
  }
  return 0;
}

inline PyCFunction start_thread_itself = nullptr;

// The new thread's state exists by now, and it cannot run until this thread lets go of the GIL.
inline PyObject* start_thread(PyObject* module, PyObject* arguments) {
  PyObject* identity = start_thread_itself(module, arguments);
  if (handler) for_each_thread(take_over);
  return identity;
}

// The hooks of `threading` are the program's to change, and miss threads that `_thread` starts. So we take the place
// of the C function behind both. Python code sees the same objects as before.
inline void watch_new_threads(PyObject* thread_module) {
  for (PyMethodDef* method = PyModule_GetDef(thread_module)->m_methods; method->ml_name; ++method) {
    if (std::strncmp(method->ml_name, "start_new", 9) != 0 || method->ml_meth == start_thread) continue;
    start_thread_itself = method->ml_meth;
    method->ml_meth = start_thread;
  }
}

inline void start(Handler new_handler, PyObject* thread_module) {
  watch_new_threads(thread_module);
  [[maybe_unused]] static const int audited = PySys_AddAuditHook(on_audit, nullptr);
  handler = new_handler;
  for_each_thread(take_over);
}

template <class FrameType>
PyObject* evaluate(PyThreadState* state, FrameType* frame, int throwing) {
  take_over(state);
  return _PyEval_EvalFrameDefault(state, frame, throwing);
}

// Autograd starts its threads inside the first backward(), and only a frame evaluator sees them arrive.
inline void expect_threads(bool expected) {
  PyInterpreterState* interpreter = PyInterpreterState_Get();
  const _PyFrameEvalFunction ours = evaluate, current = _PyInterpreterState_GetEvalFrameFunc(interpreter);
  backward_depth = expected ? backward_depth + 1 : backward_depth - (backward_depth > 0);
  if (expected) for_each_thread(take_over);
  // torch.compile has an evaluator of its own, which stays.
  if (expected && current == _PyEval_EvalFrameDefault) _PyInterpreterState_SetEvalFrameFunc(interpreter, ours);
  if (!backward_depth && current == ours) _PyInterpreterState_SetEvalFrameFunc(interpreter, _PyEval_EvalFrameDefault);
}

inline void stop() {
  handler = nullptr;
  backward_depth = 0;
  expect_threads(false);
  for_each_thread([](PyThreadState* state) {
    if (state->c_tracefunc != trace) return;
    state->c_tracefunc = displaced_from(state, state->c_traceobj);
    refresh(state);
  });
}

#else  // sys.monitoring reaches every thread and has room for several tools

inline void start(Handler, PyObject*) {}
inline void stop() {}
inline void expect_threads(bool) {}

#endif

}  // namespace lmp::settrace
