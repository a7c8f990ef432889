// Preloaded, so that the runtime over a model GPU does not keep a core busy.
//
// With a model, libhsakmt's wait for an event takes a lock and returns at once, so ROCr's event
// threads spin for as long as the process lives. Here they sleep after they release a lock.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <cstring>

namespace {

constexpr int NAP_MICROSECONDS = 1000;

thread_local bool is_rocr_thread;

struct Start {
  void* (*routine)(void*);
  void* argument;
};

void* start_rocr_thread(void* pointer) {
  const Start start = *static_cast<Start*>(pointer);
  delete static_cast<Start*>(pointer);
  is_rocr_thread = true;
  return start.routine(start.argument);
}

bool is_in_rocr(void* address) {
  Dl_info place;
  return dladdr(address, &place) && strstr(place.dli_fname, "libhsa-runtime64");
}

}  // namespace

#define REAL(function) reinterpret_cast<decltype(&function)>(dlsym(RTLD_NEXT, #function))

extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*routine)(void*), void* argument) noexcept {
  static const auto create = REAL(pthread_create);
  if (!is_in_rocr((void*)routine)) return create(thread, attributes, routine, argument);
  return create(thread, attributes, start_rocr_thread, new Start{routine, argument});
}

// A nap before the lock would come between ROCr's setting a signal and raising its event, which
// the thread that waits for the signal may by then have freed.
extern "C" int pthread_mutex_unlock(pthread_mutex_t* mutex) noexcept {
  static const auto unlock = REAL(pthread_mutex_unlock);
  const int status = unlock(mutex);
  if (is_rocr_thread) usleep(NAP_MICROSECONDS);
  return status;
}
