"""HIP's structures and enumerations, as far as they are used. A test checks them against the real headers."""

from laneprobe.frontends.native.stub.layouts import layout, numbers

STRUCTURES = {
    "hipDeviceProp_tR0600": layout(
        1472,
        "name:0:256s uuid:256:16s totalGlobalMem:288:Q sharedMemPerBlock:296:Q regsPerBlock:304:i warpSize:308:i "
        "memPitch:312:Q maxThreadsPerBlock:320:i maxThreadsDim:324:3i maxGridSize:336:3i clockRate:348:i "
        "totalConstMem:352:Q major:360:i minor:364:i textureAlignment:368:Q texturePitchAlignment:376:Q "
        "deviceOverlap:384:i multiProcessorCount:388:i canMapHostMemory:400:i concurrentKernels:576:i "
        "pciBusID:584:i asyncEngineCount:600:i unifiedAddressing:604:i memoryClockRate:608:i memoryBusWidth:612:i "
        "l2CacheSize:616:i maxThreadsPerMultiProcessor:624:i streamPrioritiesSupported:628:i "
        "globalL1CacheSupported:632:i localL1CacheSupported:636:i sharedMemPerMultiprocessor:640:Q "
        "regsPerMultiprocessor:648:i managedMemory:652:i concurrentManagedAccess:676:i "
        "canUseHostPointerForRegisteredMem:684:i cooperativeLaunch:688:i sharedMemPerBlockOptin:696:Q "
        "maxBlocksPerMultiProcessor:712:i hostRegisterSupported:728:i memoryPoolsSupported:744:i "
        "gcnArchName:1160:256s maxSharedMemoryPerMultiProcessor:1416:Q clockInstructionRate:1424:i arch:1428:I "
        "isLargeBar:1464:i maxTexture1D:408:i maxTexture1DLinear:416:i maxTexture2D:420:2i maxTexture3D:456:3i",
    ),
    "hipDeviceProp_tR0000": layout(
        792,
        "name:0:256s totalGlobalMem:256:Q sharedMemPerBlock:264:Q regsPerBlock:272:i warpSize:276:i "
        "maxThreadsPerBlock:280:i maxThreadsDim:284:3i maxGridSize:296:3i clockRate:308:i memoryClockRate:312:i "
        "memoryBusWidth:316:i totalConstMem:320:Q major:328:i minor:332:i multiProcessorCount:336:i "
        "l2CacheSize:340:i maxThreadsPerMultiProcessor:344:i clockInstructionRate:352:i arch:356:I "
        "concurrentKernels:360:i pciBusID:368:i maxSharedMemoryPerMultiProcessor:376:Q canMapHostMemory:388:i "
        "gcnArch:392:i gcnArchName:396:256s cooperativeLaunch:656:i memPitch:712:Q textureAlignment:720:Q "
        "texturePitchAlignment:728:Q isLargeBar:764:i managedMemory:772:i concurrentManagedAccess:780:i",
    ),
    "hipPointerAttribute_t": layout(
        32,
        "type:0:i device:4:i devicePointer:8:Q hostPointer:16:Q isManaged:24:i allocationFlags:28:I",
    ),
    "hipFuncAttributes": layout(
        56,
        "binaryVersion:0:i localSizeBytes:16:Q maxDynamicSharedSizeBytes:24:i maxThreadsPerBlock:28:i numRegs:32:i "
        "ptxVersion:40:i sharedSizeBytes:48:Q",
    ),
    "hipMemcpy3DParms": layout(
        160,
        "srcArray:0:Q srcPos:8:3Q srcPtr:32:4Q dstArray:64:Q dstPos:72:3Q dstPtr:96:4Q extent:128:3Q kind:152:i",
    ),
    "hip_Memcpy2D": layout(
        128,
        "srcXInBytes:0:Q srcY:8:Q srcMemoryType:16:i srcHost:24:Q srcDevice:32:Q srcPitch:48:Q dstXInBytes:56:Q "
        "dstY:64:Q dstMemoryType:72:i dstHost:80:Q dstDevice:88:Q dstPitch:104:Q WidthInBytes:112:Q Height:120:Q",
    ),
    "HIP_MEMCPY3D": layout(
        184,
        "srcXInBytes:0:Q srcY:8:Q srcZ:16:Q srcMemoryType:32:i srcHost:40:Q srcDevice:48:Q srcPitch:64:Q "
        "srcHeight:72:Q dstXInBytes:80:Q dstY:88:Q dstZ:96:Q dstMemoryType:112:i dstHost:120:Q dstDevice:128:Q "
        "dstPitch:144:Q dstHeight:152:Q WidthInBytes:160:Q Height:168:Q Depth:176:Q",
    ),
    "HIP_LAUNCH_CONFIG": layout(
        56,
        "gridDimX:0:I gridDimY:4:I gridDimZ:8:I blockDimX:12:I blockDimY:16:I blockDimZ:20:I sharedMemBytes:24:I "
        "hStream:32:Q attrs:40:Q numAttrs:48:I",
    ),
    "hipLaunchConfig_t": layout(
        56,
        "gridDim:0:3I blockDim:12:3I dynamicSmemBytes:24:Q stream:32:Q attrs:40:Q numAttrs:48:I",
    ),
    "hipKernelNodeParams": layout(
        64,
        "blockDim:0:3I extra:16:Q func:24:Q gridDim:32:3I kernelParams:48:Q sharedMemBytes:56:I",
    ),
    "hipResourceDesc": layout(
        64,
        "resType:0:i res.pitch2D.devPtr:8:Q res.pitch2D.desc:16:5i res.pitch2D.width:40:Q res.pitch2D.height:48:Q "
        "res.pitch2D.pitchInBytes:56:Q res.linear.sizeInBytes:40:Q",
    ),
    "hipTextureDesc": layout(
        64, "addressMode:0:3I filterMode:12:I readMode:16:I sRGB:20:i normalizedCoords:40:i maxAnisotropy:44:I"
    ),
    "hipMemsetParams": layout(48, "dst:0:Q elementSize:8:I height:16:Q pitch:24:Q value:32:I width:40:Q"),
    "hipMemAllocNodeParams": layout(120, "bytesize:104:Q dptr:112:Q"),
    "hipGraphInstantiateParams": layout(32, "flags:8:Q result_out:16:i"),
    "hipLaunchAttribute": layout(
        72,
        "id:0:i val:8:i",
    ),
}

CONSTANTS = {
    "hipDeviceAttribute": numbers(
        "AsyncEngineCount:2 CanMapHostMemory:3 CanUseHostPointerForRegisteredMem:4 ClockRate:5 ConcurrentKernels:8 "
        "ConcurrentManagedAccess:9 CooperativeLaunch:10 DeviceOverlap:12 GlobalL1CacheSupported:14 L2CacheSize:19 "
        "LocalL1CacheSupported:20 ComputeCapabilityMajor:23 ManagedMemory:24 MaxBlocksPerMultiProcessor:25 "
        "MaxBlockDimX:26 MaxBlockDimY:27 MaxBlockDimZ:28 MaxGridDimX:29 MaxGridDimY:30 MaxGridDimZ:31 "
        "MaxThreadsPerBlock:56 MaxThreadsPerMultiProcessor:57 MaxPitch:58 MemoryBusWidth:59 MemoryClockRate:60 "
        "ComputeCapabilityMinor:61 MultiprocessorCount:63 PciBusId:67 MaxRegistersPerBlock:71 "
        "MaxRegistersPerMultiprocessor:72 MaxSharedMemoryPerBlock:74 SharedMemPerBlockOptin:75 "
        "SharedMemPerMultiprocessor:76 StreamPrioritiesSupported:78 TextureAlignment:81 TexturePitchAlignment:82 "
        "TotalConstantMemory:83 TotalGlobalMem:84 UnifiedAddressing:85 WarpSize:87 MemoryPoolsSupported:88 "
        "HostRegisterSupported:90 MemoryPoolSupportedHandleTypes:91 ClockInstructionRate:10000 "
        "MaxSharedMemoryPerMultiprocessor:10002 IsLargeBar:10011 PhysicalMultiProcessorCount:10015 "
        "FineGrainSupport:10016 WallClockRate:10017 NumberOfXccs:10018 MaxAvailableVgprsPerThread:10019 "
        "PciChipId:10020 ImageSupport:10014"
    ),
    "hipMemoryType": numbers("Unregistered:0 Host:1 Device:2 Managed:3 Array:10"),
    "hipMemcpy": numbers(
        "HostToHost:0 HostToDevice:1 DeviceToHost:2 DeviceToDevice:3 Default:4 DeviceToDeviceNoCU:1024"
    ),
    "hipResourceType": numbers("Array:0 Linear:2 Pitch2D:3"),
    "hipChannelFormatKind": numbers("Signed:0 Unsigned:1 Float:2"),
    "hipArray": numbers("Layered:1 Cubemap:4"),
    "hipLimit": numbers("StackSize:0 PrintfFifoSize:1 MallocHeapSize:2"),
    "HIP_POINTER_ATTRIBUTE_": numbers(
        "CONTEXT:1 MEMORY_TYPE:2 DEVICE_POINTER:3 HOST_POINTER:4 BUFFER_ID:7 IS_MANAGED:8 DEVICE_ORDINAL:9 "
        "RANGE_START_ADDR:11 RANGE_SIZE:12 MAPPED:13"
    ),
    "HIP_FUNC_ATTRIBUTE_": numbers(
        "MAX_THREADS_PER_BLOCK:0 SHARED_SIZE_BYTES:1 LOCAL_SIZE_BYTES:3 NUM_REGS:4 PTX_VERSION:5 BINARY_VERSION:6 "
        "MAX_DYNAMIC_SHARED_SIZE_BYTES:8 MAX:10"
    ),
    "hip": numbers("GraphNodeTypeMemcpyFromSymbol:12 GraphNodeTypeMemcpyToSymbol:13 LaunchAttributeCooperative:2"),
}
"""By the start that their names share."""
