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
};

using Entry = void (*)(const Context*, const void* arguments);

}  // namespace host
