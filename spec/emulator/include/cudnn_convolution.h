// The part of cudnn.h that is about convolution.
#ifndef DDP_EMULATOR_CUDNN_CONVOLUTION_H
#define DDP_EMULATOR_CUDNN_CONVOLUTION_H

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cudnnConvolutionStruct *cudnnConvolutionDescriptor_t;
typedef enum { CUDNN_CONVOLUTION, CUDNN_CROSS_CORRELATION } cudnnConvolutionMode_t;

typedef enum {
  CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM = 0,
  CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM = 1,
  CUDNN_CONVOLUTION_FWD_ALGO_FFT = 4,
  CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING = 5,
  CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD = 6,
  CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED = 7,
  CUDNN_CONVOLUTION_FWD_ALGO_COUNT = 8
} cudnnConvolutionFwdAlgo_t;

typedef enum {
  CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 = 0,
  CUDNN_CONVOLUTION_BWD_DATA_ALGO_1 = 1,
  CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT = 6
} cudnnConvolutionBwdDataAlgo_t;

typedef enum {
  CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0 = 0,
  CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 = 1,
  CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3 = 3,
  CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT = 7
} cudnnConvolutionBwdFilterAlgo_t;

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t *convolution);
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t convolution);
cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t convolution, int padding_h, int padding_w,
                                              int stride_h, int stride_w, int dilation_h, int dilation_w,
                                              cudnnConvolutionMode_t mode, cudnnDataType_t compute_type);
cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convolution, int groups);
cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convolution, cudnnMathType_t math);

// Each pass makes `result` from `first` and `second`. A row is (name, short name, the types of their descriptors).
#define EMULATOR_CONVOLUTION_PASSES(X) \
  X(Forward, Fwd, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t) \
  X(BackwardData, BwdData, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t) \
  X(BackwardFilter, BwdFilter, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t)

#define EMULATOR_DECLARE_PASS(Pass, Short, First, Second, Result) \
  typedef struct { \
    cudnnConvolution##Short##Algo_t algo; \
    cudnnStatus_t status; \
    float time; \
    size_t memory; \
    cudnnDeterminism_t determinism; \
    cudnnMathType_t mathType; \
  } cudnnConvolution##Short##AlgoPerf_t; \
  cudnnStatus_t cudnnGetConvolution##Pass##Algorithm_v7( \
      cudnnHandle_t handle, First first, Second second, cudnnConvolutionDescriptor_t convolution, Result result, \
      int room, int *count, cudnnConvolution##Short##AlgoPerf_t *choices); \
  cudnnStatus_t cudnnGetConvolution##Pass##WorkspaceSize(cudnnHandle_t handle, First first, Second second, \
                                                         cudnnConvolutionDescriptor_t convolution, Result result, \
                                                         cudnnConvolution##Short##Algo_t algorithm, size_t *bytes); \
  cudnnStatus_t cudnnConvolution##Pass( \
      cudnnHandle_t handle, const void *alpha, First first, const void *first_data, Second second, \
      const void *second_data, cudnnConvolutionDescriptor_t convolution, cudnnConvolution##Short##Algo_t algorithm, \
      void *workspace, size_t workspace_bytes, const void *beta, Result result, void *result_data);
EMULATOR_CONVOLUTION_PASSES(EMULATOR_DECLARE_PASS)
#undef EMULATOR_DECLARE_PASS

#ifdef __cplusplus
}
#endif

#endif
