// Preloaded, so that the runtime over a model GPU does not keep two cores busy.
//
// Without interrupts, ROCr's threads poll for as long as the process lives, in a loop that calls
// no library. Here a timer interrupts each of them after a short run, and makes it sleep.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <ctime>

namespace {

constexpr int RUN_MICROSECONDS = 50, NAP_MICROSECONDS = 2000;

thread_local timer_t timer;

void start_run() {
  const itimerspec once{{}, {0, RUN_MICROSECONDS * 1000}};
  timer_settime(timer, 0, &once, nullptr);
}

void nap(int) {
  const int interrupted_errno = errno;
  usleep(NAP_MICROSECONDS);
  start_run();
  errno = interrupted_errno;
}

struct Start {
  void* (*routine)(void*);
  void* argument;
};

void* run_with_naps(void* pointer) {
  const Start start = *static_cast<Start*>(pointer);
  delete static_cast<Start*>(pointer);
  sigevent expiry{};
  expiry.sigev_notify = SIGEV_THREAD_ID;
  expiry.sigev_signo = SIGRTMIN;
  expiry._sigev_un._tid = gettid();
  signal(SIGRTMIN, nap);
  timer_create(CLOCK_MONOTONIC, &expiry, &timer);
  start_run();
  return start.routine(start.argument);
}

bool is_in_rocr(void* address) {
  Dl_info place;
  return dladdr(address, &place) && strstr(place.dli_fname, "libhsa-runtime64");
}

}  // namespace

extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*routine)(void*), void* argument) noexcept {
  static const auto create =
      reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  if (!is_in_rocr((void*)routine)) return create(thread, attributes, routine, argument);
  return create(thread, attributes, run_with_naps, new Start{routine, argument});
}
