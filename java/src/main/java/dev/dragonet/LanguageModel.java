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
 * One conversation with a language model, which has its own KV cache. Replies from several threads take turns.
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

  /** Creates a language model from a loaded program, which may be closed afterwards. */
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

  /** Loads a language model from a .dgn file. */
  public static LanguageModel load(File file) {
    return load(file, new LoadOptions());
  }

  /** Loads a language model from a .dgn file, with options. */
  public static LanguageModel load(File file, LoadOptions options) {
    try (Program program = Program.load(file, options)) {
      return new LanguageModel(program);
    }
  }

  /** Returns the target that runs, as {@link Program#getTarget} does. */
  public String getTarget() {
    return handle.call(own -> new TargetChoice(Native.languageModelProgram(own))).target;
  }

  /** Returns the targets that were skipped, as {@link Program#getSkipped} does. */
  public Map<String, String> getSkipped() {
    return handle.call(own -> new TargetChoice(Native.languageModelProgram(own))).skipped;
  }

  /** Returns another conversation that shares these weights and has an empty KV cache. Close it too. */
  public LanguageModel conversation() {
    return new LanguageModel(this, null);
  }

  /** Resumes a saved conversation, without computing its prompt again. Close it too. */
  public LanguageModel conversation(File file) {
    return new LanguageModel(this, Native.cString(file.getPath()));
  }

  /** Saves the KV cache and the messages. The write is atomic: the file has its old contents or all of the new. */
  public void saveConversation(File file) {
    expectNoListener("save");
    handle.run(model -> Native.saveConversation(model, Native.cString(file.getPath())));
  }

  /** Returns a new list of the last chat's messages that were not dropped, followed by its reply. */
  public List<Message> getMessages() {
    expectNoListener("read the messages");
    List<?> messages = (List<?>) JsonReader.read(handle.call(Native::messages));
    return messages.stream().map(fields -> Message.from(JsonReader.asMap(fields))).collect(Collectors.toList());
  }

  /** Returns the most tokens of a prompt and its reply together. */
  public int getContext() {
    return context;
  }

  /** Returns whether the model has a chat template. Without one it takes no messages, and only continues a text. */
  public boolean hasChatTemplate() {
    return hasChatTemplate;
  }

  /** Tokenizes a plain text. It recognises special tokens, and adds those that the model expects at the start. */
  public int[] tokenize(String text) {
    return tokenize(text, true);
  }

  /** Tokenizes a plain text. If {@code addSpecialTokens} is false, no tokens are added at the start. */
  public int[] tokenize(String text, boolean addSpecialTokens) {
    Map<String, Object> prompt = new LinkedHashMap<>();
    prompt.put("text", Objects.requireNonNull(text, "text"));
    prompt.put("add_special_tokens", addSpecialTokens);
    return handle.call(model -> Native.tokenize(model, Json.bytes(prompt), new Frame[0]));
  }

  /** Applies the chat template to the messages, and tokenizes the result. */
  public int[] tokenize(List<Message> chat) {
    return tokenize(chat, new ChatOptions());
  }

  /** Returns the prompt for the next reply. If the last message is the assistant's, the prompt ends inside it. */
  public int[] tokenize(List<Message> chat, ChatOptions options) {
    Chat own = new Chat(chat, options);
    return handle.call(model -> Native.tokenize(model, own.json, own.photos));
  }

  /** Converts tokens to text. */
  public String detokenize(int[] tokens) {
    Objects.requireNonNull(tokens, "tokens");
    return Native.text(handle.call(model -> Native.detokenize(model, tokens)));
  }

  /** Answers a chat. Pass the whole chat each turn; only the tokens that are new are computed. */
  public Reply generate(List<Message> chat, Sampling sampling, Consumer<String> listener) {
    return generate(chat, new ChatOptions(), sampling, listener);
  }

  /** Answers a chat, with tools or with variables for the template. */
  public Reply generate(List<Message> chat, ChatOptions options, Sampling sampling, Consumer<String> listener) {
    return chat(chat, options, sampling, (kind, piece) -> listener.accept(piece));
  }

  /** Answers a chat, and tells the listener whether each piece belongs to the answer, a thought or a tool call. */
  public Reply chat(
      List<Message> chat, ChatOptions options, Sampling sampling, BiConsumer<Reply.Kind, String> listener) {
    return reply(stops.get(), new int[0], new Chat(chat, options), sampling, listener);
  }

  /** Continues a plain text. */
  public Reply generate(String text, Sampling sampling, Consumer<String> listener) {
    return reply(stops.get(), tokenize(text), null, sampling, (kind, piece) -> listener.accept(piece));
  }

  /**
   * Continues a prompt of tokens, and blocks until the reply ends. The listener is called on this thread at least once
   * for each token, with whole characters or an empty string. If it throws, the reply ends and the exception
   * propagates.
   */
  public Reply generate(int[] prompt, Sampling sampling, Consumer<String> listener) {
    return reply(
        stops.get(), Objects.requireNonNull(prompt, "prompt"), null, sampling, (kind, piece) -> listener.accept(piece));
  }

  /** Ends every reply that has been requested so far, even during its prompt. Interrupting its thread does too. */
  public void stop() {
    stops.incrementAndGet();
  }

  /** Stops any reply, and frees the conversation once that has ended. */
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
      throw new IllegalStateException("a listener may not " + action + " with the model that it is listening to");
    }
  }

  /** Writes a reply to {@code chat}, or to {@code prompt} if {@code chat} is null. */
  private Reply reply(
      int stopsBefore, int[] prompt, Chat chat, Sampling sampling, BiConsumer<Reply.Kind, String> listener) {
    byte[] json = chat == null ? null : chat.json;
    Frame[] photos = chat == null ? new Frame[0] : chat.photos;
    StringBuilder text = new StringBuilder();
    BiConsumer<Reply.Kind, String> collector = (kind, piece) -> text.append(piece);
    Map<String, Object> facts = stream(stopsBefore, collector.andThen(listener),
        (model, stream) -> Native.generate(model, prompt, json, photos, Json.bytes(sampling.settings), stream));
    return new Reply(text.toString(), facts);
  }

  /** A native call that writes a reply, and returns its JSON. */
  interface Writer {
    byte[] write(long model, Native.Stream stream);
  }

  Map<String, Object> stream(BiConsumer<Reply.Kind, String> listener, Writer writer) {
    return stream(stops.get(), listener, writer);
  }

  /** Runs {@code writer} when no other thread is replying. The reply ends once the count of stops has changed. */
  private Map<String, Object> stream(int stopsBefore, BiConsumer<Reply.Kind, String> listener, Writer writer) {
    expectNoListener("generate");
    Native.Stream stream = new Native.Stream() {
      @Override
      public boolean accept(int kind, byte[] piece) {
        listener.accept(Reply.Kind.values()[kind], Native.text(piece));
        return goesOn();
      }

      @Override
      public boolean goesOn() {
        return stops.get() == stopsBefore && !Thread.currentThread().isInterrupted();
      }
    };
    synchronized (turn) {
      return JsonReader.asMap(JsonReader.read(handle.call(model -> writer.write(model, stream))));
    }
  }
}
