package dev.dragonet;

import java.io.File;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BiConsumer;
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

  private LanguageModel(LanguageModel other, byte[] path) {
    context = other.context;
    hasChatTemplate = other.hasChatTemplate;
    handle = other.handle.call(pointer
        -> new Handle(this, "language model", Native.newConversation(pointer, path), Native::freeLanguageModel,
            other.handle.memory()));
  }

  public static LanguageModel load(File file) {
    return load(file, new LoadOptions());
  }

  public static LanguageModel load(File file, LoadOptions options) {
    try (Program program = Program.load(file, options)) {
      return new LanguageModel(program);
    }
  }

  /** See {@link Program#getTarget}. */
  public String getTarget() {
    return handle.call(own -> new Choice(Native.languageModelProgram(own))).target;
  }

  /** See {@link Program#getSkipped}. */
  public Map<String, String> getSkipped() {
    return handle.call(own -> new Choice(Native.languageModelProgram(own))).skipped;
  }

  /** Another conversation over the same weights, with an empty cache. Close it too. */
  public LanguageModel conversation() {
    return new LanguageModel(this, null);
  }

  /** The conversation that was saved to the file. It goes on without computing its prompt again. */
  public LanguageModel conversation(File file) {
    return new LanguageModel(this, Native.cString(file.getPath()));
  }

  /** Writes the cache and the messages. Whatever happens, the file has its old contents or all of the new. */
  public void saveConversation(File file) {
    expectNoListener("save");
    handle.call(model -> {
      Native.saveConversation(model, Native.cString(file.getPath()));
      return null;
    });
  }

  /** What was kept of the last chat, and then its reply, in a new list. */
  public List<Message> getMessages() {
    expectNoListener("read the messages");
    List<?> messages = (List<?>) JsonReader.read(handle.call(Native::messages));
    return messages.stream().map(fields -> Message.from(JsonReader.asMap(fields))).collect(Collectors.toList());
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
    return handle.call(model -> Native.tokenize(model, Json.bytes(prompt), new Frame[0]));
  }

  public int[] tokenize(List<Message> chat) {
    return tokenize(chat, new ChatOptions());
  }

  /** The prompt that asks for the next reply, or that continues the last message if that is the assistant's. */
  public int[] tokenize(List<Message> chat, ChatOptions options) {
    Chat own = new Chat(chat, options);
    return handle.call(model -> Native.tokenize(model, own.json, own.photos));
  }

  public String detokenize(int[] tokens) {
    Objects.requireNonNull(tokens, "tokens");
    return Native.text(handle.call(model -> Native.detokenize(model, tokens)));
  }

  /** Answers a chat. Give it the whole chat each turn: it computes only what is new. */
  public Reply generate(List<Message> chat, Sampling sampling, Consumer<String> listener) {
    return generate(chat, new ChatOptions(), sampling, listener);
  }

  /** The same, with tools or with variables for the template. */
  public Reply generate(List<Message> chat, ChatOptions options, Sampling sampling, Consumer<String> listener) {
    return chat(chat, options, sampling, (kind, piece) -> listener.accept(piece));
  }

  /** The same, and it tells the listener whether each piece is of the answer, a thought or a tool call. */
  public Reply chat(
      List<Message> chat, ChatOptions options, Sampling sampling, BiConsumer<Reply.Kind, String> listener) {
    return reply(stops.get(), new int[0], new Chat(chat, options), sampling, listener);
  }

  /** Continues a plain text. */
  public Reply generate(String text, Sampling sampling, Consumer<String> listener) {
    return reply(stops.get(), tokenize(text), null, sampling, (kind, piece) -> listener.accept(piece));
  }

  /**
   * Blocks until the reply ends. The listener is called on this thread at least once for each token, with whole
   * characters or none. If it throws, the reply ends and the exception passes on.
   */
  public Reply generate(int[] prompt, Sampling sampling, Consumer<String> listener) {
    return reply(
        stops.get(), Objects.requireNonNull(prompt, "prompt"), null, sampling, (kind, piece) -> listener.accept(piece));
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

  /** A chat as the C API takes it. */
  private static final class Chat {
    final byte[] json;
    final Frame[] photos;

    Chat(List<Message> messages, ChatOptions options) {
      List<Frame> frames = new ArrayList<>();
      List<Object> numbered = new ArrayList<>();
      for (Message message : messages) {
        numbered.add(message.numbered(frames));
      }
      Map<String, Object> prompt = new LinkedHashMap<>();
      prompt.put("messages", numbered);
      prompt.put("template", options.variables);
      prompt.put("tools", options.tools);
      json = Json.bytes(prompt);
      photos = frames.toArray(new Frame[0]);
    }
  }

  private void expectNoListener(String action) {
    if (Thread.holdsLock(turn)) {
      throw new IllegalStateException("a listener may not " + action + " with the model that it is hearing");
    }
  }

  /** The prompt is {@code chat}, unless that is null. */
  private Reply reply(
      int stopsBefore, int[] prompt, Chat chat, Sampling sampling, BiConsumer<Reply.Kind, String> listener) {
    expectNoListener("generate");
    StringBuilder text = new StringBuilder();
    Native.Stream stream = new Native.Stream() {
      @Override
      public boolean accept(int kind, byte[] bytes) {
        String piece = Native.text(bytes);
        text.append(piece);
        listener.accept(Reply.Kind.values()[kind], piece);
        return goesOn();
      }

      @Override
      public boolean goesOn() {
        return stops.get() == stopsBefore && !Thread.currentThread().isInterrupted();
      }
    };
    synchronized (turn) {
      byte[] json = chat == null ? null : chat.json;
      Frame[] photos = chat == null ? new Frame[0] : chat.photos;
      byte[] facts =
          handle.call(model -> Native.generate(model, prompt, json, photos, Json.bytes(sampling.settings), stream));
      return new Reply(text.toString(), JsonReader.asMap(JsonReader.read(facts)));
    }
  }
}
