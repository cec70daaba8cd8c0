#if defined(DRAGONET_EMBEDDING)

#include "c_api/support.h"
#include "embedding/embedder.h"

using namespace dragonet;
using namespace dragonet::c_api;

struct dragonet_embedder {  // NOLINT(readability-identifier-naming): the C API's name.
  std::unique_ptr<embedding::Embedder> embedder;
  dragonet_program program;
};

dragonet_status dragonet_embedder_create(const dragonet_program* program, dragonet_embedder** embedder) {
  return report([&]() -> Status {
    DGN_REQUIRE(program != nullptr && embedder != nullptr, "program or embedder is null");
    *embedder = nullptr;
    DGN_LET(auto own, embedding::Embedder::create(program->program));
    *embedder = new dragonet_embedder{std::move(own), *program};
    return {};
  });
}

void dragonet_embedder_free(dragonet_embedder* embedder) { delete embedder; }

const dragonet_program* dragonet_embedder_get_program(const dragonet_embedder* embedder) {
  return embedder != nullptr ? &embedder->program : nullptr;
}

dragonet_status dragonet_embedder_get_info(const dragonet_embedder* embedder, dragonet_embedder_info* info) {
  return report([&]() -> Status {
    DGN_REQUIRE(embedder != nullptr, "embedder is null");
    DGN_TRY(expect_struct(info, "info"));
    *info = {info->struct_size, embedder->embedder->width(), embedder->embedder->max_tokens()};
    return {};
  });
}

dragonet_status dragonet_embedder_embed(const dragonet_embedder* embedder, const char* const* texts,
                                        const size_t* bytes, size_t count, const dragonet_embed_options* options,
                                        float* vectors, size_t capacity) {
  return report([&]() -> Status {
    DGN_REQUIRE(embedder != nullptr && ((texts != nullptr && vectors != nullptr) || count == 0),
                "embedder, texts or vectors is null");
    DGN_LET(const dragonet_embed_options given, with_defaults(options, sizeof(dragonet_embed_options)));
    embedding::PromptChoice prompt;
    if (given.prompt_name != nullptr) prompt.name = given.prompt_name;
    if (given.prompt != nullptr) prompt.text = given.prompt;
    std::vector<std::string_view> views;
    for (size_t i = 0; i < count; ++i) {
      DGN_REQUIRE(texts[i] != nullptr || (bytes != nullptr && bytes[i] == 0), "text ", i, " is null");
      views.emplace_back(texts[i], bytes != nullptr ? bytes[i] : std::strlen(texts[i]));
    }
    return embedder->embedder->embed(views, prompt, {vectors, count > 0 ? capacity : 0});
  });
}

#endif
