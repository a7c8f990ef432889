// The element types.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long long;
using f32 = float;
using f64 = double;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct boolean { u8 byte; };  // any byte but 0 is true
struct s4 { u8 bits; };
struct u4 { u8 bits; };

// LARGEST is the code of the largest finite value.
template <int MANTISSA, int BIAS, int LARGEST>
struct Fp8 { u8 bits; };
using f8_e4m3 = Fp8<3, 7, 0x7e>;
using f8_e5m2 = Fp8<2, 15, 0x7b>;
using f8_e4m3fnuz = Fp8<3, 8, 0x7f>;
using f8_e5m2fnuz = Fp8<2, 16, 0x7f>;
