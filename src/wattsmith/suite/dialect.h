// What OpenCL C and CUDA spell differently. Mathematical functions are OpenCL's, without an f.
#ifdef __CUDACC__
typedef unsigned char uchar;
typedef unsigned int uint;
#define KERNEL __global__
#define FUNCTION static __device__ inline
#define GLOBAL
#define SHARED __shared__  // declares an array
#define LOCAL              // points into one
#define RESTRICT __restrict__
#define SYNC() __syncthreads()
#define AXIS(of, axis) ((int)((axis) == 0 ? of.x : (axis) == 1 ? of.y : of.z))
#define LOCAL_ID(axis) AXIS(threadIdx, axis)
#define GROUP_ID(axis) AXIS(blockIdx, axis)
#define GROUP_SIZE(axis) AXIS(blockDim, axis)
#define GROUP_COUNT(axis) AXIS(gridDim, axis)
#define atomic_add atomicAdd
#define atomic_min atomicMin
#define atomic_cmpxchg atomicCAS
#else
#define KERNEL __kernel
#define FUNCTION static inline
#define GLOBAL __global
#define SHARED __local
#define LOCAL __local
#define RESTRICT restrict
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define LOCAL_ID(axis) ((int)get_local_id(axis))
#define GROUP_ID(axis) ((int)get_group_id(axis))
#define GROUP_SIZE(axis) ((int)get_local_size(axis))
#define GROUP_COUNT(axis) ((int)get_num_groups(axis))
#define make_float4(x, y, z, w) ((float4)(x, y, z, w))
#endif
#define GLOBAL_ID(axis) (GROUP_ID(axis) * GROUP_SIZE(axis) + LOCAL_ID(axis))
#define GLOBAL_SIZE(axis) (GROUP_COUNT(axis) * GROUP_SIZE(axis))
