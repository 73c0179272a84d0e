// Only this file uses nlohmann/json.
#include <nlohmann/json.hpp>

#include "reports.h"

namespace camshaft::cli {
namespace {

using Json = nlohmann::ordered_json;

/// Names from a model need not be UTF-8.
std::string dump(const Json& json, int indent) { return json.dump(indent, ' ', false, Json::error_handler_t::replace); }

Json axes_of(const TensorInfo& info) {
  if (!info.shape) return nullptr;
  Json axes = Json::array();
  for (const int64_t size : *info.shape) {
    const bool is_named = axes.size() < info.axis_names.size() && !info.axis_names[axes.size()].empty();
    axes.push_back(size != TensorInfo::kDynamic ? Json(size) : is_named ? Json(info.axis_names[axes.size()]) : Json());
  }
  return axes;
}

Json describe(const std::vector<TensorInfo>& tensors) {
  Json list = Json::array();
  for (const TensorInfo& info : tensors) {
    list.push_back({{"name", info.name},
                    {"type", describe_type(info)},
                    {"dtype", info.dtype ? Json(to_string(*info.dtype)) : Json()},
                    {"shape", axes_of(info)},
                    {"has_default", info.has_default}});
  }
  return list;
}

Json sources_of(const StepInfo& step) {
  Json list = Json::array();
  for (const StepInfo::Source& source : step.sources)
    list.push_back({{"name", source.name}, {"op_type", source.op_type}});
  return list;
}

}  // namespace

std::string to_json(const BenchReport& report) {
  Json latency;
  for (const auto& [name, seconds] : report.latency) latency[name] = seconds * 1e6;
  return dump({{"model", report.model},
               {"device", report.device},
               {"inputs", report.inputs},
               {"latency_us", latency},
               {"runs", report.runs},
               {"throughput_per_second", report.runs_per_second},
               {"build_seconds", report.build_seconds},
               {"kernels", report.kernels},
               {"host_steps", report.host_steps},
               {"memory_bytes",
                {{"weights", report.weight_bytes},
                 {"scratch", report.scratch_bytes},
                 {"peak_resident", report.peak_resident_bytes}}}},
              2);
}

std::string to_json(const InspectReport& report) {
  Json steps = Json::array();
  for (const StepInfo& step : report.steps) {
    steps.push_back(
        {{"name", step.name}, {"on_host", step.on_host}, {"depth", step.depth}, {"nodes", sources_of(step)}});
  }
  return dump(
      {{"metadata", report.metadata},
       {"inputs", describe(report.inputs)},
       {"outputs", describe(report.outputs)},
       {"operators", report.operators},
       {"unsupported_operators", report.unsupported_operators},
       {"not_compiled", report.not_compiled ? Json(*report.not_compiled) : Json()},
       {"steps", steps},
       {"memory_bytes",
        {{"weights", report.weight_bytes}, {"scratch", report.scratch_bytes ? Json(*report.scratch_bytes) : Json()}}}},
      2);
}

std::string to_chrome_trace(const ProfileReport& report) {
  Json events = Json::array();
  double start = 0;
  for (const TraceEvent& event : report.trace) {
    const StepProfile& step = report.steps[event.step];
    events.push_back({{"name", step.info.name},
                      {"cat", step.info.on_host ? "host" : "kernel"},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", start * 1e6},
                      {"dur", event.seconds * 1e6},
                      {"args",
                       {{"nodes", sources_of(step.info)},
                        {"output_shapes", step.output_shapes},
                        {"share_of_roofline", share_of_roofline(step, report.roofline)}}}});
    start += event.seconds;
  }
  return dump({{"traceEvents", events}, {"otherData", {{"model", report.model}, {"device", report.device}}}}, -1);
}

}  // namespace camshaft::cli
