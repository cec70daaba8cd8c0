#include "text/chat/syntax.h"

#include <algorithm>

#include "base/json.h"
#include "text/unicode.h"

namespace dragonet::llm::jinja {
namespace {

struct FormRule {
  char name[10];
  uint8_t least_operands;
};

// In the order of `Form`, after the constant.
constexpr FormRule kFormRules[] = {
    {"undefined", 0}, {"name", 1}, {"list", 0},   {"tuple", 0}, {"dict", 0},     {"attribute", 2}, {"item", 2},
    {"slice", 4},     {"call", 1}, {"filter", 2}, {"test", 2},  {"keyword", 2},  {"spread", 2},    {"binary", 1},
    {"compare", 1},   {"and", 1},  {"or", 1},     {"not", 1},   {"negative", 1}, {"if", 0},        {"write", 0},
    {"capture", 1},   {"with", 3}, {"set", 2},    {"for", 5},   {"macro", 1},    {"break", 0},     {"continue", 0}};
static_assert(std::size(kFormRules) == static_cast<size_t>(Form::kContinue));

Status read_constant(const Tree& tree, Value& constant) {
  DGN_REQUIRE(tree.as<Tree::Map>() == nullptr, "its chat template has an object for a node");
  constant = Value(Kind::kNone);
  if (const auto* flag = tree.as<bool>()) constant = Value::of_bool(*flag);
  if (const auto* integer = tree.as<int64_t>()) constant = Value::of_integer(*integer);
  if (const auto* real = tree.as<double>()) constant = Value::of_real(*real);
  if (const auto* text = tree.as<std::string>()) {
    const auto body = std::make_shared<Body>();
    DGN_LET(body->text, from_utf8(*text));
    constant.kind = Kind::kText;
    constant.body = body;
  }
  return {};
}

Status read_node(const Tree& tree, Node& node) {
  const auto* list = tree.as<Tree::List>();
  if (list == nullptr) return read_constant(tree, node.constant);
  DGN_REQUIRE(!list->empty() && list->front().as<std::string>() != nullptr,
              "its chat template has a node that does not start with the name of a form");
  const std::string& name = *list->front().as<std::string>();
  const auto* rule = std::ranges::find_if(kFormRules, [&](const FormRule& own) { return name == own.name; });
  if (rule == std::end(kFormRules))
    return fail(ErrorCode::kUnsupported, "its chat template has the unknown form '", name, "'");
  DGN_REQUIRE(list->size() > rule->least_operands, "a '", name, "' in its chat template lacks an operand");
  node.form = static_cast<Form>(rule - kFormRules + 1);
  std::vector<Node>(list->size() - 1).swap(node.operands);
  for (size_t i = 1; i < list->size(); ++i) DGN_TRY(read_node((*list)[i], node.operands[i - 1]));
  return {};
}

}  // namespace

Result<Node> read_syntax(std::string_view code) {
  DGN_TRY(expect_at_most(kMaxTemplateCodeBytes, std::ssize(code), "bytes in its chat template"));
  const Result<Tree> tree = parse_json(code);
  if (!tree.ok()) return tree.error().within("its chat template");
  Node root;
  DGN_TRY(read_node(*tree, root));
  return root;
}

}  // namespace dragonet::llm::jinja
