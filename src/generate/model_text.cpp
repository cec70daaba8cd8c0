#include "generate/model_text.h"

#include "base/record.h"
#include "generate/settings.h"

namespace dragonet::llm {

size_t text_bytes(const Tree& tree) {
  if (const auto* text = tree.as<std::string>()) return text->size();
  size_t bytes = 1;
  if (const auto* list = tree.as<Tree::List>()) {
    for (const Tree& item : *list) bytes += text_bytes(item);
  }
  if (const auto* map = tree.as<Tree::Map>()) {
    for (const auto& [key, value] : *map) bytes += key.size() + text_bytes(value);
  }
  return bytes;
}

Result<std::shared_ptr<const ModelText>> ModelText::create(const Tree& description) {
  auto text = std::make_shared<ModelText>();
  ModelData& data = text->data_;
  DGN_TRY(from_tree(description, data));
  DGN_REQUIRE(data.context > 0, "it has no context");
  DGN_TRY(expect_at_most(kMaxContext, data.context, "tokens of context"));
  DGN_LET(text->tokenizer_, Tokenizer::create(std::move(data.tokenizer)));
  DGN_TRY(expect_at_most(2, std::ssize(data.chat), "chat templates"));
  if (!data.chat.empty()) text->format_ = reply_format_of(data.chat.back().code);
  for (TemplateData& own : data.chat) {
    DGN_LET(text->templates_.emplace_back(), ChatTemplate::create(std::move(own)));
  }
  DGN_TRY(parse<Settings>(data.defaults.settings));
  DGN_LET(text->photos_, PhotoFormat::create(std::move(data.photos)));
  const ReplyFormat& format = text->format_;
  if (format.template_has_thoughts) text->add_markers({format.thought_open, format.thought_close});
  text->thought_markers_ = text->all_markers_;
  text->add_markers({format.call_open, format.call_close, format.quote});
  return std::shared_ptr<const ModelText>(std::move(text));
}

void ModelText::add_markers(std::initializer_list<std::string_view> texts) {
  for (const std::string_view text : texts) {
    const Result<Tokens> tokens = tokenizer_->encode(text, false);
    for (const Token token : tokens.ok() ? *tokens : Tokens()) {
      if (tokenizer_->reply_bytes(token).empty() && text.starts_with(tokenizer_->piece(token)))
        all_markers_.push_back(token);
    }
  }
}

bool ModelText::may_fit(size_t bytes) const { return std::cmp_less_equal(bytes, data_.context * kMaxBytesPerToken); }

Status ModelText::expect_short(size_t bytes) const {
  DGN_REQUIRE(may_fit(bytes), "the prompt has ", bytes, " bytes, but the context holds ", data_.context,
              " tokens; shorten it, or compile with a larger context");
  return {};
}

Status ModelText::expect_within_context(size_t tokens) const {
  DGN_REQUIRE(std::cmp_less_equal(tokens, data_.context), "the prompt has ", tokens, " tokens, but the context holds ",
              data_.context, "; shorten it, or compile with a larger context");
  return {};
}

Result<Tokens> ModelText::text_prompt(std::string_view text) const {
  DGN_TRY(expect_short(text.size()));
  return tokenizer_->encode(text);
}

Result<Prompt> ModelText::render(const Chat& chat) const {
  DGN_REQUIRE(!templates_.empty(), "this model has no chat template; give it a plain text");
  DGN_TRY(expect_short(text_bytes(chat.messages) + text_bytes(chat.tools) + text_bytes(chat.variables)));
  const ChatTemplate& chosen = chat.tools.as<Tree::List>() != nullptr ? templates_.back() : templates_.front();
  return chosen.render(chat);
}

Result<Tokens> ModelText::chat_prompt(const Chat& chat) const {
  DGN_LET(const std::vector<PhotoName> photos, photos_.photos_in(chat.messages));
  DGN_LET(Prompt prompt, render(chat));
  if (!photos.empty()) {
    DGN_LET(prompt, photos_.expand(prompt, photos));
  }
  return tokenizer_->encode(prompt);
}

}  // namespace dragonet::llm
