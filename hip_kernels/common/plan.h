// The types that a plan from Python may name. Its constants follow this header, and always include
//
//   THREADS   threads in a block
//   MIN_BLOCKS  see KERNEL
//   Real      the compute type: f32 or f64, or s64 for exact integers
//   Index     the type of counts and offsets: s32, or s64 for large arrays
//
// and one alias for each operand in the kernel file's `struct Args`: a View, or Absent.
#pragma once
#include "common/ordering.h"
#include "common/instructions.h"

// How the elements of one pack lie in memory.
enum Access {
  VECTOR,     // side by side and aligned: one instruction moves them
  UNALIGNED,  // side by side, from any address
  UNIFORM,    // all at one address
  SCATTERED,  // anywhere
};

template <int DIGITS, bool UNIT_STRIDE>
struct IndexMap;
template <class Base, class Coordinate, int TERMS>
struct BlockedMap;
template <class T, Access ACCESS, class Outer, class Inner>
struct View;
struct Absent;
struct Number;
template <class First, class Rest>
struct Chain;
template <class List>
struct SharedRow;

// For padding.h and formula.h.
template <bool STEADY, class Outer, class Inner>
struct Bound;
template <class Operand>
struct Read;
template <class Algorithm, class Input>
struct EltwiseOp;
template <class Algorithm, class A, class B>
struct BinaryOp;
template <class Condition, class A, class B>
struct SelectOp;
template <class Result>
struct SumOp;
template <int RUN, class Outer, class Inner, class SeedArray>
struct DropoutOp;

// For tiles/factor.h and convolution/quantized.h.
template <bool ACROSS, bool IN_PACKS, bool EARLY, bool PADDED, class Values, class Scale,
          class ZeroPoint>
struct Factor;
template <class Values, class Scale, class ZeroPoint>
struct Quantized;

template <class A, class B>
constexpr bool same_type = false;
template <class A>
constexpr bool same_type<A, A> = true;

template <bool FIRST, class A, class B> struct Choice { using Type = A; };
template <class A, class B> struct Choice<false, A, B> { using Type = B; };
template <bool FIRST, class A, class B>
using Conditional = typename Choice<FIRST, A, B>::Type;

template <class Operand>
constexpr bool present = !same_type<Operand, Absent>;

template <int A, int B>
constexpr int min_of = A < B ? A : B;
template <int A, int B>
constexpr int max_of = A > B ? A : B;

template <int BYTES> struct UnsignedOfSize;
template <> struct UnsignedOfSize<1> { using Type = u8; };
template <> struct UnsignedOfSize<2> { using Type = u16; };
template <> struct UnsignedOfSize<4> { using Type = u32; };
template <> struct UnsignedOfSize<8> { using Type = u64; };
template <int BYTES>
using Unsigned = typename UnsignedOfSize<BYTES>::Type;
