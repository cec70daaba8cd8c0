// Compiles only if Dragonet's declarations match an SDK's headers. test_qnn.py builds it where QNN_SDK_ROOT has them.
#if __has_include(<QnnInterface.h>)

#include <HTP/QnnHtpCommon.h>
#include <HTP/QnnHtpContext.h>
#include <HTP/QnnHtpDevice.h>
#include <HTP/QnnHtpGraph.h>
#include <HTP/QnnHtpMem.h>
#include <HTP/QnnHtpProfile.h>
#include <HTP/QnnHtpSystemContext.h>
#include <QnnInterface.h>
#include <System/QnnSystemInterface.h>

#include <cstddef>

#include "backends/qnn/api/abi.h"

namespace dragonet::qnn::abi {

#define SAME_PLACE(Ours, ours, Theirs, theirs) static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs))
#define TENSOR(ours, theirs) SAME_PLACE(Tensor, ours, Qnn_Tensor_t, v2.theirs)
#define OPERATOR(ours, theirs) SAME_PLACE(Operator, ours, Qnn_OpConfig_t, v1.theirs)
#define FUNCTION(ours, theirs) SAME_PLACE(Functions, ours, QNN_INTERFACE_VER_TYPE, theirs)
#define VOTE(ours, theirs) SAME_PLACE(HtpPowerVote, ours, QnnHtpPerfInfrastructure_PowerConfig_t, dcvsV3Config.theirs)

static_assert(sizeof(Tensor) == sizeof(Qnn_Tensor_t) && sizeof(Parameter) == sizeof(Qnn_Param_t));
static_assert(sizeof(Operator) == sizeof(Qnn_OpConfig_t) && sizeof(Setting) == sizeof(QnnDevice_Config_t));
static_assert(sizeof(HtpSocSetting) >= sizeof(QnnHtpDevice_CustomConfig_t) &&
              sizeof(HtpGraphSetting) >= sizeof(QnnHtpGraph_CustomConfig_t));
static_assert(offsetof(QnnHtpDevice_CustomConfig_t, socModel) == offsetof(HtpSocSetting, soc) ||
              offsetof(QnnHtpDevice_CustomConfig_t, socModel) == offsetof(HtpSocSetting, soc_before));
static_assert(static_cast<uint32_t>(Element::kFloat16) == QNN_DATATYPE_FLOAT_16 &&
              static_cast<uint32_t>(Element::kBool) == QNN_DATATYPE_BOOL_8);
static_assert(static_cast<uint32_t>(Element::kInt32) == QNN_DATATYPE_INT_32 &&
              static_cast<uint32_t>(Role::kConstant) == QNN_TENSOR_TYPE_STATIC);

static_assert(static_cast<uint32_t>(Element::kSigned8) == QNN_DATATYPE_SFIXED_POINT_8 &&
              static_cast<uint32_t>(Element::kFixed16) == QNN_DATATYPE_UFIXED_POINT_16);
static_assert(static_cast<uint32_t>(Quantization::kBlocks) == QNN_QUANTIZATION_ENCODING_BLOCKWISE_EXPANSION &&
              static_cast<uint32_t>(Quantization::kNarrowChannels) == QNN_QUANTIZATION_ENCODING_BW_AXIS_SCALE_OFFSET);

SAME_PLACE(Quantization, tensor.offset, Qnn_QuantizeParams_t, scaleOffsetEncoding.offset);
SAME_PLACE(Quantization, channels.scales_and_offsets, Qnn_QuantizeParams_t, axisScaleOffsetEncoding.scaleOffset);
SAME_PLACE(Quantization, narrow_channels.offsets, Qnn_QuantizeParams_t, bwAxisScaleOffsetEncoding.offsets);
SAME_PLACE(PerBlock, multiplier_bits, Qnn_BlockwiseExpansion_t, blockScaleBitwidth);
SAME_PLACE(PerBlock, multipliers, Qnn_BlockwiseExpansion_t, blocksScale8);
TENSOR(id, id);
TENSOR(name, name);
TENSOR(role, type);
TENSOR(element, dataType);
TENSOR(quantization, quantizeParams);
TENSOR(rank, rank);
TENSOR(sizes, dimensions);
TENSOR(data, clientBuf.data);
TENSOR(bytes, clientBuf.dataSize);
TENSOR(sparse_layout, sparseParams);
OPERATOR(name, name);
OPERATOR(type, typeName);
OPERATOR(parameters, params);
OPERATOR(inputs, inputTensors);
OPERATOR(outputs, outputTensors);
FUNCTION(create_backend, backendCreate);
FUNCTION(build_id, backendGetBuildId);
FUNCTION(validate, backendValidateOpConfig);
FUNCTION(create_context, contextCreate);
FUNCTION(configure_graph, graphSetConfig);
FUNCTION(context_size, contextGetBinarySize);
FUNCTION(save_context, contextGetBinary);
FUNCTION(load_context, contextCreateFromBinary);
FUNCTION(free_context, contextFree);
FUNCTION(create_graph, graphCreate);
FUNCTION(add_operator, graphAddNode);
FUNCTION(finalize, graphFinalize);
FUNCTION(find_graph, graphRetrieve);
FUNCTION(execute, graphExecute);
FUNCTION(create_tensor, tensorCreateGraphTensor);
FUNCTION(create_log, logCreate);
FUNCTION(get_platform, deviceGetPlatformInfo);
FUNCTION(free_platform, deviceFreePlatformInfo);
FUNCTION(get_power, deviceGetInfrastructure);
FUNCTION(create_device, deviceCreate);
FUNCTION(has_capability, propertyHasCapability);
FUNCTION(register_package, backendRegisterOpPackage);
FUNCTION(configure_context, contextSetConfig);
FUNCTION(set_log_level, logSetLogLevel);
FUNCTION(create_profile, profileCreate);
FUNCTION(events, profileGetEvents);
FUNCTION(parts_of_event, profileGetSubEvents);
FUNCTION(read_event, profileGetEventData);
FUNCTION(free_profile, profileFree);
FUNCTION(register_memory, memRegister);
FUNCTION(forget_memory, memDeRegister);
VOTE(voter, contextId);
SAME_PLACE(HtpPowerVote, voter, QnnHtpPerfInfrastructure_PowerConfig_t, rpcPollingTimeConfig);
static_assert(int{HtpPowerVote::kPolling} == QNN_HTP_PERF_INFRASTRUCTURE_POWER_CONFIGOPTION_RPC_POLLING_TIME);
SAME_PLACE(HtpPowerVote, voter, QnnHtpPerfInfrastructure_PowerConfig_t, rpcControlLatencyConfig);
static_assert(int{HtpPowerVote::kCallLatency} == QNN_HTP_PERF_INFRASTRUCTURE_POWER_CONFIGOPTION_RPC_CONTROL_LATENCY);
SAME_PLACE(HtpChip, soc, QnnHtpDevice_DeviceInfoExtension_t, onChipDevice.socModel);
SAME_PLACE(Provider, own, QnnInterface_t, apiVersion.backendApiVersion);
static_assert(kHtpInterface == QNN_HTP_API_VERSION_MAJOR && kCoreInterface == QNN_API_VERSION_MAJOR);
VOTE(mode, powerMode);
VOTE(wake_latency_us, sleepLatency);
VOTE(bus_corners, busVoltageCornerMin);
VOTE(core_corners, coreVoltageCornerMin);
SAME_PLACE(Parameter, scalar.bits, Qnn_Param_t, scalarParam.uint64Value);
SAME_PLACE(Provider, functions, QnnInterface_t, QNN_INTERFACE_VER_NAME);
SAME_PLACE(HtpGraphSetting, value, QnnHtpGraph_CustomConfig_t, vtcmSizeInMB);
SAME_PLACE(HtpGraphSetting, amount, QnnHtpGraph_CustomConfig_t, optimizationOption.floatValue);
SAME_PLACE(HtpNamedSetting, name, QnnHtpGraph_CustomConfig_t, finalizeConfig.key);
SAME_PLACE(HtpNamedSetting, value, QnnHtpGraph_CustomConfig_t, finalizeConfig.value);
static_assert(HtpNamedSetting().kind == QNN_HTP_GRAPH_CONFIG_OPTION_FINALIZE_CONFIG);
SAME_PLACE(HtpPower, vote, QnnHtpDevice_Infrastructure_t, perfInfra.setPowerConfig);
SAME_PLACE(Platform, devices, QnnDevice_PlatformInfo_t, v1.hwDevices);
SAME_PLACE(HardwareDevice, chip, QnnDevice_HardwareDeviceInfo_t, v1.deviceInfoExtension);
SAME_PLACE(HtpChip, vtcm_megabytes, QnnHtpDevice_DeviceInfoExtension_t, onChipDevice.vtcmSize);
SAME_PLACE(HtpChip, architecture, QnnHtpDevice_DeviceInfoExtension_t, onChipDevice.arch);
SAME_PLACE(Setting, number, QnnContext_Config_t, priority);
SAME_PLACE(HtpContextSetting, enabled, QnnHtpContext_CustomConfig_t, weightSharingEnabled);
SAME_PLACE(HtpContextSetting, enabled, QnnHtpContext_CustomConfig_t, ioMemEstimation);
static_assert(int{HtpContextSetting::kLeaveRoomForPorts} == QNN_HTP_CONTEXT_CONFIG_OPTION_IO_MEM_ESTIMATION &&
              static_cast<uint32_t>(MemoryKind::kRegistered) == QNN_TENSORMEMTYPE_MEMHANDLE);
SAME_PLACE(HardwareDevice, core_count, QnnDevice_HardwareDeviceInfo_t, v1.numCores);
SAME_PLACE(HtpContextSetting, spill_bytes, QnnHtpContext_CustomConfig_t, groupRegistration.maxSpillFillBuffer);
SAME_PLACE(Event, name, QnnProfile_EventData_t, identifier);
SAME_PLACE(Memory, kind, Qnn_MemDescriptor_t, memType);
SAME_PLACE(Memory, place, Qnn_MemDescriptor_t, customInfo);
SAME_PLACE(Memory::Place, offset, QnnMemHtp_Descriptor_t, sharedBufferConfig.offset);
SAME_PLACE(SystemProvider, describe, QnnSystemInterface_t, QNN_SYSTEM_INTERFACE_VER_NAME.systemContextGetMetaData);
SAME_PLACE(SystemProvider, compose_dlc, QnnSystemInterface_t, QNN_SYSTEM_INTERFACE_VER_NAME.systemDlcComposeGraphs);
SAME_PLACE(BinaryInfo, earlier.graph_count, QnnSystemContext_BinaryInfo_t, contextBinaryInfoV1.numGraphs);
SAME_PLACE(BinaryInfo, earlier.graph_count, QnnSystemContext_BinaryInfo_t, contextBinaryInfoV2.numGraphs);
SAME_PLACE(BinaryInfo, third.graph_count, QnnSystemContext_BinaryInfo_t, contextBinaryInfoV3.numGraphs);
SAME_PLACE(BinaryInfo, third.hexagon, QnnSystemContext_BinaryInfo_t, contextBinaryInfoV3.contextMetadata);
SAME_PLACE(BinaryInfo, third.soc, QnnSystemContext_BinaryInfo_t, contextBinaryInfoV3.socModel);
SAME_PLACE(BinaryGraph, outputs, QnnSystemContext_GraphInfo_t, graphInfoV1.graphOutputs);
SAME_PLACE(BinaryGraph, needs, QnnSystemContext_GraphInfo_t, graphInfoV3.graphBlobInfo);
SAME_PLACE(BinaryGraph::Needs, spill_bytes, QnnHtpSystemContext_GraphBlobInfo_t,
           contextBinaryGraphBlobInfoV1.spillFillBufferSize);
static_assert(sizeof(BinaryGraph) == sizeof(QnnSystemContext_GraphInfo_t) &&
              sizeof(Memory) == sizeof(Qnn_MemDescriptor_t));
static_assert(kFinalizesLoadedGraphs == QNN_PROPERTY_GRAPH_SUPPORT_FINALIZE_DESERIALIZED_GRAPH &&
              kRestarted == QNN_COMMON_ERROR_SYSTEM_COMMUNICATION);

}  // namespace dragonet::qnn::abi

#endif
