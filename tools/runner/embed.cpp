#include <iostream>
#include <iterator>

#include "array_files.h"
#include "base/file.h"
#include "base/json.h"
#include "base/record.h"
#include "commands.h"
#include "embedding/embedder.h"
#include "input_guard.h"
#include "measure/timing.h"

namespace dragonet::runner {
namespace {

// Every line is a text, even an empty line, so that the vectors line up with the lines.
Result<std::vector<std::string>> texts_in(std::string_view content, bool is_json) {
  if (content.starts_with("\xef\xbb\xbf")) content.remove_prefix(3);
  DGN_REQUIRE(content.find('\0') == std::string_view::npos, "it is not UTF-8 text; convert it to UTF-8");
  if (is_json) {
    DGN_LET(const Tree list, parse_json(content));
    return parse<std::vector<std::string>>(list);
  }
  std::vector<std::string> lines;
  while (!content.empty()) {
    content.remove_prefix(lines.emplace_back(content.substr(0, content.find_first_of("\r\n"))).size());
    content.remove_prefix(content.starts_with("\r\n") ? 2 : std::min<size_t>(content.size(), 1));
  }
  return lines;
}

Result<std::vector<std::string>> texts_to_embed(const Arguments& arguments) {
  std::vector<std::string> texts(arguments.positionals().begin() + 1, arguments.positionals().end());
  if (texts.empty() && !arguments.has("--input")) {
    auto lines = texts_in(std::string(std::istreambuf_iterator<char>(std::cin), {}), false);
    return lines.ok() ? std::move(lines) : lines.error().within("the input");
  }
  for (const std::string& path : arguments.all("--input")) {
    const Result<Bytes> file = read_file(path);
    if (!file.ok()) return file.error().within(path);
    const std::string_view content(reinterpret_cast<const char*>(file->data()), file->size());
    const bool is_json =
        path.size() > 5 && equal_ignoring_case(std::string_view(path).substr(path.size() - 5), ".json");
    const auto more = texts_in(content, is_json);
    if (!more.ok()) return more.error().within(path);
    texts.insert(texts.end(), more->begin(), more->end());
  }
  return texts;
}

}  // namespace

Result<Report> embed(const Arguments& arguments) {
  DGN_LET(const auto program, load_program(arguments));
  DGN_LET(const auto embedder, embedding::Embedder::create(program));
  InputGuard guard(arguments);
  for (const std::string& path : arguments.all("--input")) guard.add(path);
  if (arguments.has("--output")) DGN_TRY(guard.expect_new(arguments.text("--output")));
  embedding::PromptChoice prompt;
  if (arguments.has("--prompt-name")) prompt.name = arguments.text("--prompt-name");
  if (arguments.has("--prompt")) prompt.text = arguments.text("--prompt");
  DGN_LET(const std::vector<std::string> texts, texts_to_embed(arguments));
  DGN_LET(const Tensor result, Tensor::allocate({DType::kFloat32, {std::ssize(texts), embedder->width()}}));
  const std::span vectors(reinterpret_cast<float*>(result.view().data), result.type.elements());
  const measure::Stopwatch watch;
  DGN_TRY(embedder->embed(std::vector<std::string_view>(texts.begin(), texts.end()), prompt, vectors));

  Report report = report_on(*program, program->current().variant().target);
  std::cerr << printable(std::exchange(report.text, ""));
  report.add("seconds", watch.seconds());
  report.add("shape", to_tree(result.type.shape));
  if (arguments.has("--output")) {
    DGN_TRY(write_npy(arguments.text("--output"), result.view()));
    report.text = cat("Wrote ", arguments.text("--output"), ": ", result.type, "\n");
    return report;
  }
  Tree::List rows;
  for (size_t i = 0; i < texts.size(); ++i) {
    Tree::List row;
    for (const double number : vectors.subspan(i * embedder->width(), embedder->width())) row.emplace_back(number);
    report.text += to_json(rows.emplace_back(std::move(row))) + "\n";
  }
  report.add("embeddings", std::move(rows));
  return report;
}

}  // namespace dragonet::runner
