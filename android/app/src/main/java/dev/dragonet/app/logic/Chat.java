package dev.dragonet.app.logic;

import dev.dragonet.ChatOptions;
import dev.dragonet.DragonetException;
import dev.dragonet.LanguageModel;
import dev.dragonet.Message;
import dev.dragonet.Program;
import dev.dragonet.Reply;
import dev.dragonet.RunOptions;
import dev.dragonet.Sampling;
import dev.dragonet.ToolCall;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** A conversation. Its calls return at once, and its own thread loads the model, generates and updates the screen. */
public final class Chat implements AutoCloseable {
  /** All that is to be shown. */
  public static final class Screen {
    public final String transcript;
    public final String status;
    public final boolean isBusy;
    /** The question that has just failed, for the user to try again; otherwise null. */
    public final Question unanswered;

    Screen(String transcript, String status, boolean isBusy, Question unanswered) {
      this.transcript = transcript;
      this.status = status;
      this.isBusy = isBusy;
      this.unanswered = unanswered;
    }
  }

  /** After so many replies that call tools, the model must answer. */
  static final int MOST_TOOL_ROUNDS = 3;

  private final Shelf shelf;
  private final Supplier<Sampling> sampling;
  private final Tools tools;
  private final Consumer<Screen> display;
  private final ExecutorService worker = Executors.newSingleThreadExecutor();
  private final AtomicBoolean isBusy = new AtomicBoolean();
  private volatile boolean isStopped;
  private volatile LanguageModel model;
  // Only the worker touches the rest.
  private List<Message> history = new ArrayList<>();
  private String transcript = "";
  private String loadedAs = "";
  private String place = "";

  /** {@code sampling} gives new settings for each reply. */
  public Chat(Shelf shelf, Supplier<Sampling> sampling, Tools tools, Consumer<Screen> display) {
    this.shelf = shelf;
    this.sampling = sampling;
    this.tools = tools;
    this.display = display;
  }

  /** False if the question is blank, or the last reply has not ended. */
  public boolean send(String name, String backend, Question question) {
    if (question.isBlank() || isBusy.getAndSet(true)) {
      return false;
    }
    isStopped = false;
    worker.execute(() -> {
      Screen last;
      try {
        last = answer(name, backend, question);
      } catch (DragonetException | OutOfMemoryError failure) {
        last = new Screen(transcript, String.valueOf(failure.getMessage()), false, question);
      } finally {
        isBusy.set(false);
      }
      display.accept(last);
    });
    return true;
  }

  public void stop() {
    isStopped = true;
    // The listener hears nothing while the model reads a photo or a long prompt.
    LanguageModel loaded = model;
    if (loaded != null) {
      loaded.stop();
    }
  }

  public void clear() {
    stop();
    worker.execute(() -> {
      history.clear();
      transcript = "";
      display.accept(new Screen("", "", false, null));
    });
  }

  /** Frees the model until the next message. The conversation stays. */
  public void unload() {
    stop();
    worker.execute(this::free);
  }

  @Override
  public void close() {
    unload();
    worker.shutdown();
  }

  /** The history and the transcript change only if it succeeds. */
  private Screen answer(String name, String backend, Question question) {
    StringBuilder shown = new StringBuilder(transcript);
    newParagraph(shown).append(question);
    display.accept(new Screen(shown.toString(), "Reading…", true, null));
    load(name, backend);
    ChatOptions options = optionsFor(question);
    List<Message> messages = new ArrayList<>(history);
    messages.add(question.toMessage());
    for (int round = 0;; round++) {
      Sampling settings = round < MOST_TOOL_ROUNDS ? sampling.get() : sampling.get().toolChoice("none");
      TokenClock clock = new TokenClock();
      BiConsumer<Reply.Kind, String> listener = listener(newParagraph(shown), clock);
      Reply reply = model.hasChatTemplate()
          ? model.chat(messages, options, settings, listener)
          : model.generate(question.text, settings, piece -> listener.accept(Reply.Kind.ANSWER, piece));
      messages.add(model.hasChatTemplate() ? reply.getMessage() : Message.assistant(reply.getText()));
      // A template may refuse a call that has no result, so even a stopped reply's calls get theirs.
      for (ToolCall call : reply.getToolCalls()) {
        String result = tools.run(call.getName(), call.getArguments());
        messages.add(Message.tool(result).with("name", call.getName()));
        newParagraph(shown).append("[" + call.getName() + " " + Json.of(call.getArguments()) + ": " + result + "]");
      }
      boolean isFull = reply.getStopReason() == Reply.StopReason.CONTEXT_FULL;
      if (reply.getToolCalls().isEmpty() || isStopped || isFull) {
        history = messages;
        transcript = shown.toString();
        return new Screen(transcript, isFull ? "The context is full; start a new chat." : speed(clock), false, null);
      }
    }
  }

  /** Returns a listener that adds the answer to {@code shown}, and leaves out thoughts and the calls' markup. */
  private BiConsumer<Reply.Kind, String> listener(StringBuilder shown, TokenClock clock) {
    return (kind, piece) -> {
      clock.tick();
      shown.append(kind == Reply.Kind.ANSWER ? piece : "");
      String activity = kind == Reply.Kind.THOUGHT && !piece.isEmpty() ? "Thinking at " : "";
      display.accept(new Screen(shown.toString(), activity + speed(clock), true, null));
      if (isStopped) {
        model.stop();
      }
    };
  }

  private ChatOptions optionsFor(Question question) {
    if (!model.hasChatTemplate() && (question.photo != null || question.offersTools)) {
      throw Shelf.invalid("this model only continues a text, so it takes no photos and no tools");
    }
    if (!question.offersTools) {
      return new ChatOptions();
    }
    ChatOptions options = new ChatOptions().tools(Tools.SCHEMAS);
    List<Message> probe = Collections.singletonList(Message.user("?"));
    if (Arrays.equals(model.tokenize(probe, options), model.tokenize(probe))) {
      throw Shelf.invalid("this model's chat template has no place for tools; turn them off, or choose another model");
    }
    return options;
  }

  private void load(String name, String backend) {
    String wanted = backend + "/" + name;
    if (wanted.equals(loadedAs)) {
      return;
    }
    free();
    try (Program program = shelf.load(name, backend, 0, RunOptions.Performance.SUSTAINED)) {
      model = new LanguageModel(program);
      place = Shelf.placeOf(program);
      loadedAs = wanted;
    }
  }

  private void free() {
    if (model != null) {
      model.close();
    }
    model = null;
    loadedAs = "";
  }

  private String speed(TokenClock clock) {
    return String.format(Locale.ROOT, "%.1f tokens/s on %s", clock.tokensPerSecond(), place);
  }

  private static StringBuilder newParagraph(StringBuilder text) {
    boolean isOpen = text.length() > 0 && text.indexOf("\n\n", text.length() - 2) < 0;
    return text.append(isOpen ? "\n\n" : "");
  }
}
