// dragonet-run's commands. `dragonet --device` reads their JSON, and prints its own reports from that.
#pragma once

#include "arguments.h"
#include "loading.h"
#include "report.h"

namespace dragonet::runner {

Result<Report> run(const Arguments& arguments);
Result<Report> bench(const Arguments& arguments);
Result<Report> profile(const Arguments& arguments);
Result<Report> chat(const Arguments& arguments);
Result<Report> embed(const Arguments& arguments);
Result<Report> transcribe(const Arguments& arguments);
Result<Report> doctor(const Arguments& arguments);
Result<Report> run_as_executorch(const Arguments& arguments);

}  // namespace dragonet::runner
