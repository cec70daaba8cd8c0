#if defined(DRAGONET_LLM)

#include "c_api/llm_api.h"
#include "measure/bench.h"

using namespace dragonet;
using namespace dragonet::c_api;

struct dragonet_bench {  // NOLINT(readability-identifier-naming): the C API's name.
  measure::Bench bench;
  std::string report;
};

dragonet_status dragonet_bench_create(const char* options, dragonet_bench** bench) {
  return report([&]() -> Status {
    DGN_REQUIRE(bench != nullptr, "bench is null");
    *bench = nullptr;
    DGN_LET(const auto parsed, record_argument<measure::BenchOptions>(options, "options"));
    *bench = new dragonet_bench{measure::Bench(parsed)};
    return {};
  });
}

dragonet_status dragonet_bench_run(dragonet_bench* bench, const dragonet_program* program, const char** json) {
  return report([&]() -> Status {
    DGN_REQUIRE(bench != nullptr && program != nullptr && json != nullptr, "bench, program or json is null");
    DGN_TRY(bench->bench.open(program->program, program->threads));
    DGN_LET(const Tree result, bench->bench.run(nullptr));
    bench->report = to_json(result);
    *json = bench->report.c_str();
    return {};
  });
}

void dragonet_bench_free(dragonet_bench* bench) { delete bench; }

#endif
