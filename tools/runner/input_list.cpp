#include "input_list.h"

#include <cctype>

#include "arguments.h"
#include "runtime/signature.h"

namespace dragonet::runner {
namespace {

constexpr std::string_view kSpaces = " \t";

std::string port_names(const schema::Method& method) {
  return join(method.inputs, ", ", [](const schema::Port& port) { return port.name; });
}

// Returns the index of the input with this name, or of the only one that matches when case is ignored, or else -1.
int64_t port_named(std::string_view name, const schema::Method& method) {
  const auto& ports = method.inputs;
  const auto is_alike = [&](const schema::Port& port) { return equal_ignoring_case(port.name, name); };
  auto found = std::ranges::find(ports, name, &schema::Port::name);
  if (found == ports.end() && std::ranges::count_if(ports, is_alike) == 1)
    found = std::ranges::find_if(ports, is_alike);
  return found != ports.end() ? found - ports.begin() : -1;
}

// Returns the name in lower case, with a space at each end and in place of each punctuation mark.
std::string as_words(std::string_view name) {
  std::string words = cat(" ", name, " ");
  for (char& letter : words) {
    const auto code = static_cast<unsigned char>(letter);
    letter = std::isalnum(code) != 0 ? static_cast<char>(std::tolower(code)) : ' ';
  }
  return words;
}

// Returns an input whose name is among the words of `label`, as "mask" is in "mask:0". It returns null if there is
// none, or if the label also names input number `own`.
const schema::Port* other_port_in(std::string_view label, size_t own, const schema::Method& method) {
  const std::string words = as_words(label);
  const auto is_named = [&](const schema::Port& port) { return words.find(as_words(port.name)) != std::string::npos; };
  const auto found = std::ranges::find_if(method.inputs, is_named);
  return found == method.inputs.end() || is_named(method.inputs[own]) ? nullptr : &*found;
}

// Maps each name in a list that matches no input to the position at which it first appeared.
using ForeignNames = std::map<std::string, size_t>;

Status expect_in_order(const FileList& entries, const schema::Method& method, ForeignNames& foreign) {
  for (size_t i = 0; i < entries.size() && entries.size() > 1; ++i) {
    const size_t mark = entries[i].find(":=");
    if (mark == std::string::npos) continue;
    const std::string name = entries[i].substr(0, mark);
    DGN_REQUIRE(foreign.emplace(name, i).first->second == i && other_port_in(name, i, method) == nullptr, "'", name,
                "' is no input's name, and seems out of order; name the inputs ", port_names(method));
  }
  return {};
}

Result<FileList> parse_line(std::string_view line, const schema::Method& method, ForeignNames& foreign,
                            std::string& warning) {
  // One input's file is the whole line, so its name may have spaces.
  const size_t first = line.find_first_not_of(kSpaces);
  const FileList entries = method.inputs.size() == 1
                               ? FileList{std::string(line.substr(first, line.find_last_not_of(kSpaces) + 1 - first))}
                               : split(line, kSpaces);
  DGN_TRY(check_count("input", method, method.inputs, entries.size()));
  FileList in_order;
  FileList by_name(entries.size());
  for (const std::string& entry : entries) {
    const size_t mark = entry.find(":=");
    in_order.push_back(mark == std::string::npos ? entry : entry.substr(mark + 2));
    const int64_t port = mark != std::string::npos ? port_named(entry.substr(0, mark), method) : -1;
    if (port >= 0) by_name[port] = in_order.back();
  }
  const auto unnamed = std::ranges::count(by_name, "");
  if (unnamed == 0) return by_name;
  DGN_REQUIRE(unnamed == std::ssize(entries), "it names only some of the inputs, which are ", port_names(method));
  DGN_TRY(expect_in_order(entries, method, foreign));
  if (warning.empty() && !foreign.empty())
    warning = cat("the list's names are not the method's, so its files are taken in order, as ", port_names(method));
  if (warning.empty()) warning = describe_swap(in_order, method);
  return in_order;
}

}  // namespace

std::string describe_swap(std::span<const std::string> files, const schema::Method& method) {
  for (size_t i = 0; i < files.size(); ++i) {
    const std::string name = files[i].substr(files[i].rfind('/') + 1);
    if (const schema::Port* other = other_port_in(name.substr(0, name.rfind('.')), i, method)) {
      return cat(files[i], " is taken as the input '", method.inputs[i].name, "', and not as '", other->name,
                 "': files go in the order ", port_names(method));
    }
  }
  return "";
}

Result<InputList> parse_input_list(std::string_view text, const schema::Method& method) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  DGN_REQUIRE(text.find('\0') == std::string_view::npos, "it is not UTF-8 text; convert it to UTF-8");
  InputList list;
  ForeignNames foreign;
  for (const std::string& line : split(text, "\r\n")) {
    // Qualcomm's lists may begin by naming outputs, on a line that starts with # or %.
    const size_t first = line.find_first_not_of(kSpaces);
    if (first == std::string::npos || line[first] == '#' || line[first] == '%') continue;
    Result<FileList> files = parse_line(line, method, foreign, list.warning);
    if (!files.ok()) return files.error().within(cat("in the line '", line, "'"));
    list.calls.push_back(std::move(*files));
  }
  DGN_REQUIRE(!list.calls.empty(), "it names no file; write a line for each call");
  return list;
}

}  // namespace dragonet::runner
