// What a kernel module and the host runtime know of each other.
#pragma once

namespace host {

struct Coordinate {
  unsigned x;
};

// The GPU thread that is running now, and its ways to wait for the others.
struct Context {
  Coordinate thread;
  Coordinate block;
  Coordinate blocks;
  unsigned long long block_serial;  // differs for every block of every launch
  void (*barrier)(int line);
  unsigned (*shuffle_xor)(unsigned word, int mask, int line);
  mutable int steps_left;  // until the next call of pause_if_due
  void (*pause_if_due)();

  // Counts a step of work, and now and then lets the caller of the launch handle signals.
  void checkpoint() const {
    if (__builtin_expect(--steps_left < 0, 0)) pause_if_due();
  }
};

using Entry = void (*)(const Context*, const void* arguments);

}  // namespace host
