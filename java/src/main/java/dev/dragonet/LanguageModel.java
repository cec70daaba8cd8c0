package dev.dragonet;

import java.io.File;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.stream.Collectors;

/**
 * One conversation, with its own cache. Replies from several threads take turns.
 *
 * <pre>{@code
 * try (LanguageModel model = LanguageModel.load(new File("chat.dgn"))) {
 *   model.generate(List.of(Message.user("Hello")), new Sampling().temperature(0.6), System.out::print);
 * }
 * }</pre>
 */
public final class LanguageModel implements AutoCloseable {
  private final Handle handle;
  private final int context;
  private final boolean hasChatTemplate;
  private final AtomicInteger stops = new AtomicInteger();
  private final Object turn = new Object();

  /** The program may be closed afterwards. */
  public LanguageModel(Program program) {
    long[] info = program.handle.call(Native::languageModelInfo);
    context = (int) info[0];
    hasChatTemplate = info[1] != 0;
    handle = program.handle.call(pointer
        -> new Handle(this, "language model", Native.newLanguageModel(pointer), Native::freeLanguageModel,
            program.handle.memory()));
  }

  public static LanguageModel load(File file) {
    return load(file, new LoadOptions());
  }

  public static LanguageModel load(File file, LoadOptions options) {
    try (Program program = Program.load(file, options)) {
      return new LanguageModel(program);
    }
  }

  /** The most tokens of a prompt and its reply together. */
  public int getContext() {
    return context;
  }

  /** Without one it takes no messages, and only continues a text. */
  public boolean hasChatTemplate() {
    return hasChatTemplate;
  }

  /** Recognises special tokens, and adds those that the model wants a text to start with. */
  public int[] tokenize(String text) {
    return tokenize(text, true);
  }

  /** Without {@code addSpecialTokens}, it adds none at the start. */
  public int[] tokenize(String text, boolean addSpecialTokens) {
    Map<String, Object> prompt = new LinkedHashMap<>();
    prompt.put("text", Objects.requireNonNull(text, "text"));
    prompt.put("add_special_tokens", addSpecialTokens);
    return handle.call(model -> Native.tokenize(model, Json.bytes(prompt)));
  }

  public int[] tokenize(List<Message> chat) {
    return tokenize(chat, new ChatOptions());
  }

  /** The prompt that asks for the next reply, or that continues the last message if that is the assistant's. */
  public int[] tokenize(List<Message> chat, ChatOptions options) {
    Map<String, Object> prompt = new LinkedHashMap<>();
    prompt.put("messages", chat.stream().map(message -> message.fields).collect(Collectors.toList()));
    prompt.put("template", options.variables);
    prompt.put("tools", options.tools);
    return handle.call(model -> Native.tokenize(model, Json.bytes(prompt)));
  }

  public String detokenize(int[] tokens) {
    Objects.requireNonNull(tokens, "tokens");
    return Native.text(handle.call(model -> Native.detokenize(model, tokens)));
  }

  /** Answers a chat. Give it the whole chat each turn: it computes only what is new. */
  public Reply generate(List<Message> chat, Sampling sampling, Consumer<String> listener) {
    return generate(stops.get(), tokenize(chat), sampling, listener);
  }

  /** The same, with tools or with variables for the template. */
  public Reply generate(List<Message> chat, ChatOptions options, Sampling sampling, Consumer<String> listener) {
    return generate(stops.get(), tokenize(chat, options), sampling, listener);
  }

  /** Continues a plain text. */
  public Reply generate(String text, Sampling sampling, Consumer<String> listener) {
    return generate(stops.get(), tokenize(text), sampling, listener);
  }

  /**
   * Blocks until the reply ends. The listener is called on this thread once for each token, with whole characters or
   * none. If it throws, the reply ends and the exception passes on.
   */
  public Reply generate(int[] prompt, Sampling sampling, Consumer<String> listener) {
    return generate(stops.get(), Objects.requireNonNull(prompt, "prompt"), sampling, listener);
  }

  /** Ends the replies that have been asked for so far, even within their prompts. So does interrupting their thread. */
  public void stop() {
    stops.incrementAndGet();
  }

  /** Also stops. */
  @Override
  public void close() {
    handle.close();
    stop();
  }

  private Reply generate(int stopsBefore, int[] prompt, Sampling sampling, Consumer<String> listener) {
    if (Thread.holdsLock(turn)) {
      throw new IllegalStateException("a listener may not generate with the model that it is hearing");
    }
    StringBuilder text = new StringBuilder();
    Native.Stream stream = new Native.Stream() {
      @Override
      public boolean accept(byte[] bytes) {
        String piece = Native.text(bytes);
        text.append(piece);
        listener.accept(piece);
        return goesOn();
      }

      @Override
      public boolean goesOn() {
        return stops.get() == stopsBefore && !Thread.currentThread().isInterrupted();
      }
    };
    synchronized (turn) {
      long[] counts = handle.call(model -> Native.generate(model, prompt, Json.bytes(sampling.settings), stream));
      return new Reply(text.toString(), counts);
    }
  }
}
