// The calls of hipBLAS that we make, on the host. VERSION is ROCm's, 6 or 7.
//
// A call that is not as the headers have it gives a status of 3. So does one with a k of 13.
struct Handle {
  int atomics = 1;
  char* workspace = nullptr;
};

double load(const void* from, int type, long i) {
  if (type == 14) return __builtin_bit_cast(float, ((const unsigned short*)from)[i] << 16);
  return type == 2   ? ((const _Float16*)from)[i]
         : type == 0 ? ((const float*)from)[i]
                     : ((const double*)from)[i];
}

#define EXPORT extern "C" __attribute__((visibility("default"))) int

EXPORT hipblasCreate(Handle** made) {
  static Handle handle;
  *made = &(handle = {});
  return 0;
}
EXPORT hipblasSetAtomicsMode(Handle* handle, int mode) { return handle->atomics = mode, 0; }
EXPORT hipblasSetStream(Handle* handle, void*) { return handle->workspace = nullptr, 0; }
EXPORT rocblas_set_workspace(Handle* handle, char* workspace, unsigned long size) {
  workspace[0] = workspace[size - 1] = 0;
  return handle->workspace = workspace, (unsigned long)workspace % 256 ? 3 : 0;
}

#if VERSION == 6
EXPORT hipblasGemmStridedBatchedEx() { return 3; }  // it takes the older enumerations
#define hipblasGemmStridedBatchedEx hipblasGemmStridedBatchedEx_v2
#endif

EXPORT hipblasGemmStridedBatchedEx(Handle* handle, int a_op, int b_op, int m, int n, int k,
                                   const void* alpha, const void* a, int a_type, int a_leading,
                                   long a_stride, const void* b, int b_type, int b_leading,
                                   long b_stride, const void* beta, void* c, int c_type,
                                   int c_leading, long c_stride, int batches, int compute,
                                   int algorithm) {
  const int scalars = a_type == 1;
  const bool a_plain = a_op == 111, b_plain = b_op == 111;
  if (handle->atomics || !handle->workspace || algorithm != 160 || compute != (scalars ? 7 : 2) ||
      a_type != b_type || (c_type != a_type && c_type != 0) || a_leading < (a_plain ? m : k) ||
      b_leading < (b_plain ? k : n) || c_leading < m || load(beta, scalars, 0) != 0 || k == 13) {
    return 3;
  }
  for (long e = 0; e < long(batches) * m * n; ++e) {
    const long i = e % m, j = e / m % n, batch = e / m / n;
    const long at = batch * c_stride + j * c_leading + i;
    double sum = 0;
    for (long l = 0; l < k; ++l) {
      sum += load(a, a_type, batch * a_stride + (a_plain ? l * a_leading + i : i * a_leading + l)) *
             load(b, b_type, batch * b_stride + (b_plain ? j * b_leading + l : l * b_leading + j));
    }
    sum *= load(alpha, scalars, 0);
    const unsigned bits = __builtin_bit_cast(unsigned, float(sum));
    if (c_type == 2) ((_Float16*)c)[at] = sum;
    else if (c_type == 14) ((unsigned short*)c)[at] = (bits + 0x8000) >> 16;
    else if (c_type == 0) ((float*)c)[at] = sum;
    else ((double*)c)[at] = sum;
  }
  return 0;
}
