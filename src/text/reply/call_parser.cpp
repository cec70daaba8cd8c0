#include "text/reply/call_parser.h"

#include <algorithm>
#include <charconv>

#include "base/json.h"
#include "base/limits.h"
#include "text/grammar/schema_keywords.h"
#include "text/unicode.h"

namespace dragonet::llm {
namespace {

// A Tree would round an integer beyond 64 bits, which may be an account or tracking number, so it is kept as a string.
bool is_huge_integer(const std::string& word) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  return error == std::errc::result_out_of_range && end == word.data() + word.size();
}

// Rewrites tool calls as JSON. Every syntax accepts values in JSON's, Python's or Gemma's notation, because models mix
// them. Each parsing function returns whether it succeeded.
class CallTranslator {
 public:
  CallTranslator(std::string_view text, const ReplyFormat& format, const std::vector<Tool>& tools)
      : rest_(text), format_(format), tools_(tools) {}

  // Writes a list of all the calls.
  bool calls() {
    json_ = "[";
    const bool is_list = take("[");
    for (bool is_first = true; !(is_list ? take("]") : is_at_end()); is_first = false) {
      if (!is_first) json_ += ',';
      if (!call()) return false;
      if (!take(",")) take(";");
    }
    json_ += ']';
    return is_at_end();
  }
  const std::string& json() const { return json_; }
  bool ends_in_text() const { return ends_in_text_; }

 private:
  bool is_at_end() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_.empty();
  }

  bool take(std::string_view text) {
    if (is_at_end() || text.empty() || !rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  std::string word() {
    is_at_end();
    const std::string_view found = rest_.substr(0, rest_.find_first_of(kWordEnds));
    rest_.remove_prefix(found.size());
    return std::string(found);
  }

  bool raw_text(std::string_view end, bool is_on_own_lines) {
    const size_t length = rest_.find(end);
    ends_in_text_ = length == std::string_view::npos;
    if (ends_in_text_) return false;
    std::string_view text = rest_.substr(0, length);
    if (is_on_own_lines && text.starts_with('\n')) text.remove_prefix(1);
    if (is_on_own_lines && text.ends_with('\n')) text.remove_suffix(1);
    json_ += to_json(std::string(text));
    rest_.remove_prefix(length + end.size());
    return true;
  }

  // Reads Python's \U and its eight digits, but leaves the last of them for the caller to step over.
  bool long_escape() {
    const std::string_view digits = rest_.substr(2, 8);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
    if (end - digits.data() != 8 || code > 0x10FFFF) return false;
    const std::string quoted = to_json(to_utf8(std::u32string(1, code)));
    json_.append(quoted, 1, quoted.size() - 2);
    rest_.remove_prefix(9);
    return true;
  }

  bool escaped_text(std::string_view end) {
    json_ += '"';
    for (; !rest_.starts_with(end); rest_.remove_prefix(1)) {
      ends_in_text_ = rest_.size() < 2;
      if (ends_in_text_) return false;
      const char next = rest_[0] == '\\' ? rest_[1] : '\0';
      if (std::string_view("\"\\/bfnrtux'").find(next) != std::string_view::npos) {
        json_ += next == '\'' ? "'" : next == 'x' ? "\\u00" : std::string{'\\', next};
        rest_.remove_prefix(1);
      } else if (next != 'U' || !long_escape()) {
        const std::string quoted = to_json(std::string(1, rest_[0]));
        json_.append(quoted, 1, quoted.size() - 2);
      }
    }
    rest_.remove_prefix(end.size());
    json_ += '"';
    return true;
  }

  // Reads items up to `close`. If `assigns` is not empty, each item starts with a key and that separator.
  bool items(std::string_view close, std::string_view assigns, int depth) {
    json_ += assigns.empty() ? '[' : '{';
    for (bool is_first = true; !take(close); is_first = false) {
      if (!is_first && !take(",")) return false;
      if (take(close)) break;
      if (!is_first) json_ += ',';
      if (!assigns.empty()) {
        if (!value(depth + 1, true) || !take(assigns)) return false;
        json_ += ':';
      }
      if (!value(depth + 1, false)) return false;
    }
    json_ += assigns.empty() ? ']' : '}';
    return true;
  }

  bool value(int depth, bool is_key) {
    if (depth > kMaxTreeDepth) return false;
    if (take(format_.quote)) return raw_text(format_.quote, false);
    for (const std::string_view quote : {R"(""")", "'''", "\"", "'"}) {
      if (take(quote)) return escaped_text(quote);
    }
    if (take("[")) return items("]", "", depth);
    if (take("(")) return items(")", "", depth);
    if (take("{")) return items("}", ":", depth);
    const std::string own = word();
    json_ += is_key || is_huge_integer(own) ? to_json(own)
             : own == "True"                ? "true"
             : own == "False"               ? "false"
             : own == "None"                ? "null"
                                            : own;
    return !own.empty();
  }

  // Reads a value that is not a string, if the argument's schema allows the value's type.
  bool typed_parameter(uint32_t types) {
    CallTranslator trial(rest_, format_, tools_);
    if (!trial.value(0, false) || !trial.take("</parameter>")) return false;
    const Result<Tree> found = parse_json(trial.json_);
    if (!found.ok() || (constraint::type_of(*found) & types & ~uint32_t{constraint::kString}) == 0) return false;
    json_ += trial.json_;
    rest_ = trial.rest_;
    return true;
  }

  bool parameters(const std::string& function) {
    const auto tool = std::ranges::find(tools_, function, &Tool::name);
    json_ += '{';
    for (bool is_first = true; take("<parameter="); is_first = false) {
      const std::string name(rest_.substr(0, rest_.find_first_of(">\n")));
      rest_.remove_prefix(name.size());
      json_ += cat(is_first ? "" : ",", to_json(name), ":");
      const uint32_t types = tool != tools_.end() ? argument_types(tool->parameters, name) : constraint::kAnyType;
      if (!take(">") || !(typed_parameter(types) || raw_text("</parameter>", true))) return false;
    }
    json_ += '}';
    return take("</function>");
  }

  bool call() {
    using enum CallSyntax;
    const CallSyntax syntax = format_.syntax;
    if (syntax == kJson || syntax == kBareJson || rest_.starts_with('{')) return value(0, false);
    if (syntax != kPython && !take(syntax == kXml ? "<function=" : "call:")) return false;
    const std::string name = word();
    json_ += cat(R"({"name":)", to_json(name), R"(,"arguments":)");
    const bool is_whole = syntax == kXml      ? take(">") && parameters(name)
                          : syntax == kPython ? take("(") && items(")", "=", 0)
                                              : take("{") && items("}", ":", 0);
    json_ += '}';
    return is_whole;
  }

  std::string_view rest_;
  const ReplyFormat& format_;
  const std::vector<Tool>& tools_;
  std::string json_;
  bool ends_in_text_ = false;
};

// Converts a call to {"name": ..., "arguments": {...}}. Returns null if `given` is not a call.
Tree normal_call(const Tree& given, bool needs_arguments) {
  const Tree* name = given.find("name");
  const Tree* found = given.find(given.find("arguments") != nullptr ? "arguments" : "parameters");
  if (name == nullptr || name->as<std::string>() == nullptr || name->as<std::string>()->empty()) return {};
  if (found == nullptr && needs_arguments) return {};
  Result<Tree> arguments = found != nullptr ? *found : Tree(Tree::Map());
  // A model that was trained on OpenAI's messages writes the arguments as a string of JSON.
  if (found != nullptr && found->as<std::string>() != nullptr) arguments = parse_json(*found->as<std::string>());
  if (!arguments.ok() || arguments->as<Tree::Map>() == nullptr) return {};
  Tree call = Tree::Map{{"name", *name}, {"arguments", *arguments}};
  return from_utf8(to_json(call)).ok() ? call : Tree();
}

}  // namespace

ParsedCalls parse_calls(std::string_view text, const ReplyFormat& format, const std::vector<Tool>& tools) {
  CallTranslator translator(text, format, tools);
  if (!translator.calls()) return {.ends_in_text = translator.ends_in_text()};
  const Result<Tree> list = parse_json(translator.json());
  if (!list.ok()) return {};
  ParsedCalls parsed;
  for (const Tree& given : *list->as<Tree::List>()) {
    parsed.calls.push_back(normal_call(given, format.syntax == CallSyntax::kBareJson));
    if (parsed.calls.back().as<Tree::Map>() == nullptr) return {};
  }
  return parsed;
}

}  // namespace dragonet::llm
