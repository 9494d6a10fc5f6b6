// Stands in for the standard headers under NVRTC: the types and constants that device code takes from them.
#ifndef WATTSMITH_STANDARD_H
#define WATTSMITH_STANDARD_H
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t, intptr_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t, ushort;
typedef unsigned int uint32_t, uint;
typedef unsigned long long uint64_t, uintptr_t;
namespace std {
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t, ::size_t;
using ::abs, ::fabs, ::floor, ::ceil, ::sqrt, ::exp, ::log, ::pow, ::sin, ::cos, ::tanh, ::min, ::max;
}
#ifndef NULL
#define NULL 0
#endif
#define CHAR_BIT 8
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295U
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define FLT_MAX 3.402823466e+38f
#define FLT_MIN 1.175494351e-38f
#define FLT_EPSILON 1.192092896e-7f
#define DBL_MAX 1.7976931348623157e+308
#define DBL_MIN 2.2250738585072014e-308
#define DBL_EPSILON 2.220446049250313e-16
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#define M_E 2.718281828459045
#define M_PI 3.141592653589793
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476
#endif
