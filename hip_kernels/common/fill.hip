// to[i] = bits, with a thread for each word. It takes the place of a memset in a graph on ROCm 7.0,
// whose captured memsets replay with a wrong pattern.

struct Args {
  u32* to;
  u64 words;
  u32 bits;
};

KERNEL fill_words(const Args a) {
  const u64 word = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (word < a.words) in_global_memory(a.to)[word] = a.bits;
}
