#include "text/grammar/formats.h"

#include "base/text.h"

namespace dragonet::llm::constraint {
namespace {

constexpr const char* kDateRegex =
    R"((?!0000)(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|)"
    R"((\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29))";
constexpr const char* kTimeRegex = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[-+]([01]\d|2[0-3]):[0-5]\d))";
constexpr const char* kDurationRegex =
    R"(P(\d{1,4}W|(?=.)(\d{1,4}Y(\d{1,4}M(\d{1,4}D)?)?|\d{1,4}M(\d{1,4}D)?|\d{1,4}D)?)"
    R"((T(\d{1,4}H(\d{1,4}M(\d{1,6}S)?)?|\d{1,4}M(\d{1,6}S)?|\d{1,6}S))?))";
// The counts keep a name under 253 characters. Two hyphens in a row would start an encoded label.
constexpr const char* kLabelRegex = R"([a-zA-Z\d](-?[a-zA-Z\d]){0,23})";
constexpr const char* kUriCharacterRegex = R"(([-\w.~!$&'()*+,;=:@/]|%[\da-fA-F]{2}))";

std::string ipv6_regex() {
  const char* group = R"([\da-fA-F]{1,4})";
  const auto groups = [&](int least, int most) { return cat(group, "(:", group, "){", least - 1, ",", most - 1, "}"); };
  std::string regex = groups(8, 8);
  for (int before = 0; before <= 7; ++before)
    regex += cat("|", before > 0 ? groups(before, before) : "", "::(", before < 7 ? groups(1, 7 - before) : "", ")?");
  return regex;
}

std::string uuid_regex(std::string_view version) {
  const char* hex = R"([\da-fA-F])";
  return cat(hex, "{8}-", hex, "{4}-", version.empty() ? hex : version, hex, "{3}-", version.empty() ? hex : "[89abAB]",
             hex, "{3}-", hex, "{12}");
}

}  // namespace

std::optional<std::string> format_regex(std::string_view name) {
  const std::string domain = cat("(", kLabelRegex, "\\.){1,4}[a-zA-Z]{2,18}");
  std::string host = cat(domain, "|[a-zA-Z](-?[a-zA-Z\\d]){0,23}");
  const char* octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  std::string ipv4 = cat(octet, "(\\.", octet, "){3}");
  if (name == "date") return kDateRegex;
  if (name == "time") return kTimeRegex;
  if (name == "date-time") return cat(kDateRegex, "T", kTimeRegex);
  if (name == "duration") return kDurationRegex;
  if (name == "hostname") return host;
  if (name == "email") return cat(R"(\w([-.+]?\w){0,31}@)", domain);
  if (name == "ipv4") return ipv4;
  if (name == "ipv6") return ipv6_regex();
  if (name == "ipvanyaddress") return cat(ipv4, "|", ipv6_regex());
  if (name == "uri" || name == "uri-reference") {
    return cat(R"([a-z][-+.a-z\d]{0,15}://(([a-zA-Z\d]+(-[a-zA-Z\d]+)*\.)*[a-zA-Z][a-zA-Z\d]*(-[a-zA-Z\d]+)*|)", ipv4,
               R"()(:[1-5]?\d{1,4})?(/)", kUriCharacterRegex, R"(*)?(\?)", kUriCharacterRegex, "*)?(#",
               kUriCharacterRegex, "*)?");
  }
  if (name == "uuid" || (name.size() == 5 && name.starts_with("uuid") && name[4] >= '1' && name[4] <= '8'))
    return uuid_regex(name.substr(4));
  // These formats accept any string.
  if (name == "password" || name == "binary" || name == "path") return "(?s).*";
  return std::nullopt;
}

}  // namespace dragonet::llm::constraint
