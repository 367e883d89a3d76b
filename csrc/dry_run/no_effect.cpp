// Calls with no effect on memory.
// clang-format off
#include <cstdio>

#include "card.h"
#include "graphs.h"

#define SUCCEEDS(name) EXPORT int name() { return dry_run::kOk; }
#define MULTIPLIES(name) EXPORT int name() { return dry_run::count_node(dry_run::Node::kProduct), dry_run::kOk; }
#define MAKES_HANDLE(name) EXPORT int name(void** handle) { return *handle = dry_run::new_handle(), dry_run::kOk; }
#define REFUSES(name) EXPORT int name() { return refuse(#name); }

static int refuse(const char* name) {
  constexpr int kNotSupported = 801;
  std::fprintf(stderr, "line_memprof: %s is not supported in a dry run.\n", name);
  return kNotSupported;
}

// Kernels
SUCCEEDS(cudaFuncSetAttribute)
SUCCEEDS(cudaKernelSetAttributeForDevice) SUCCEEDS(cudaLibraryUnload)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig) SUCCEEDS(cuModuleUnload) SUCCEEDS(cuTensorMapEncodeTiled)
SUCCEEDS(cuTensorMapEncodeIm2col)

// Devices, streams and graphs
SUCCEEDS(cuCtxSynchronize) SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuInit) SUCCEEDS(cuCtxSetLimit) SUCCEEDS(cudaDeviceSynchronize)
SUCCEEDS(cudaDeviceEnablePeerAccess) SUCCEEDS(cudaStreamSynchronize) SUCCEEDS(cudaStreamQuery)
SUCCEEDS(cudaStreamDestroy) SUCCEEDS(cudaEventQuery) SUCCEEDS(cudaEventSynchronize) SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode) SUCCEEDS(cudaGraphDestroy)
SUCCEEDS(cudaDeviceReset) SUCCEEDS(cudaGraphRetainUserObject) SUCCEEDS(cudaUserObjectRelease)
SUCCEEDS(cudaProfilerStart) SUCCEEDS(cudaProfilerStop)

// Memory
SUCCEEDS(cudaHostRegister) SUCCEEDS(cudaHostUnregister) SUCCEEDS(cudaMemcpyToSymbol) SUCCEEDS(cudaMemPoolSetAttribute)
SUCCEEDS(cudaMemPoolSetAccess) SUCCEEDS(cudaMemPoolTrimTo) SUCCEEDS(cudaDeviceSetGraphMemAttribute)
SUCCEEDS(cuMemSetAccess) SUCCEEDS(cuStreamWriteValue32) SUCCEEDS(cudaMemPrefetchAsync)
SUCCEEDS(cuMulticastAddDevice) SUCCEEDS(cuMulticastBindMem) SUCCEEDS(cuMulticastBindAddr) SUCCEEDS(cuMulticastUnbind)

// cuBLAS
SUCCEEDS(cublasDestroy_v2) SUCCEEDS(cublasSetStream_v2) SUCCEEDS(cublasSetWorkspace_v2) SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSetPointerMode_v2) SUCCEEDS(cublasSetSmCountTarget) SUCCEEDS(cublasLtDestroy) SUCCEEDS(cublasDotEx)
SUCCEEDS(cublasSdot_v2) SUCCEEDS(cublasDdot_v2) SUCCEEDS(cublasCdotc_v2) SUCCEEDS(cublasCdotu_v2)
SUCCEEDS(cublasZdotc_v2) SUCCEEDS(cublasZdotu_v2)
MULTIPLIES(cublasGemmEx) MULTIPLIES(cublasSgemmEx) MULTIPLIES(cublasGemmStridedBatchedEx) MULTIPLIES(cublasLtMatmul)
#define IN_EACH_TYPE(name) \
  MULTIPLIES(cublasS##name) MULTIPLIES(cublasD##name) MULTIPLIES(cublasC##name) MULTIPLIES(cublasZ##name)
IN_EACH_TYPE(gemm_v2) IN_EACH_TYPE(gemv_v2) IN_EACH_TYPE(gemmStridedBatched) IN_EACH_TYPE(trsm_v2)
IN_EACH_TYPE(trsmBatched) IN_EACH_TYPE(gelsBatched) IN_EACH_TYPE(geqrfBatched) IN_EACH_TYPE(getrfBatched)
IN_EACH_TYPE(getrsBatched)

// cuDNN
SUCCEEDS(cudnnDestroy) SUCCEEDS(cudnnSetStream) SUCCEEDS(cudnnBackendSetAttribute) SUCCEEDS(cudnnBackendFinalize)
SUCCEEDS(cudnnBackendExecute) SUCCEEDS(cudnnBackendDestroyDescriptor)
SUCCEEDS(cudnnBatchNormalizationForwardInference) SUCCEEDS(cudnnBatchNormalizationForwardTrainingEx)
SUCCEEDS(cudnnBatchNormalizationBackwardEx) SUCCEEDS(cudnnRNNForward) SUCCEEDS(cudnnRNNBackwardData_v8)
SUCCEEDS(cudnnRNNBackwardWeights_v8) SUCCEEDS(cudnnSetDropoutDescriptor) SUCCEEDS(cudnnRestoreDropoutDescriptor)
SUCCEEDS(cudnnCTCLoss) SUCCEEDS(cudnnCTCLoss_v8) SUCCEEDS(cudnnSpatialTfGridGeneratorForward)
SUCCEEDS(cudnnSpatialTfGridGeneratorBackward) SUCCEEDS(cudnnSpatialTfSamplerForward)
SUCCEEDS(cudnnSpatialTfSamplerBackward)

// NCCL
SUCCEEDS(ncclCommFinalize) SUCCEEDS(ncclCommDeregister)
SUCCEEDS(ncclRedOpDestroy)

// The first argument receives a new handle
MAKES_HANDLE(cudaEventCreate) MAKES_HANDLE(cudaEventCreateWithFlags)
MAKES_HANDLE(cudaUserObjectCreate) MAKES_HANDLE(__cudaGetKernel)
MAKES_HANDLE(cudaLibraryLoadData) MAKES_HANDLE(cudaLibraryGetKernel) MAKES_HANDLE(cuModuleLoad)
MAKES_HANDLE(cuModuleLoadData) MAKES_HANDLE(cuModuleLoadDataEx) MAKES_HANDLE(cuModuleGetFunction)
MAKES_HANDLE(cublasLtCreate) MAKES_HANDLE(cudaIpcGetEventHandle) MAKES_HANDLE(cudaIpcOpenEventHandle)

// Clusters of thread blocks, sparse matrices, conditional graphs, and NCCL's own kinds of memory
REFUSES(cuOccupancyMaxActiveClusters)
REFUSES(cusparseCreate) REFUSES(cusparseLtInit) REFUSES(cudaGraphAddNode) REFUSES(cudaGraphConditionalHandleCreate)
REFUSES(cudaStreamBeginCaptureToGraph) REFUSES(ncclMemAlloc) REFUSES(ncclCommWindowRegister) REFUSES(ncclCommShrink)
REFUSES(ncclCommGrow) REFUSES(ncclCommRevoke) REFUSES(ncclCommSuspend) REFUSES(ncclCommResume) REFUSES(ncclCommMemStats)
REFUSES(ncclCommGetUniqueId) REFUSES(ncclDevCommCreate) REFUSES(ncclGroupSimulateEnd)
