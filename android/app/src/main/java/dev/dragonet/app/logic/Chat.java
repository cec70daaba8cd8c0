package dev.dragonet.app.logic;

import dev.dragonet.ChatOptions;
import dev.dragonet.Dialogue;
import dev.dragonet.DragonetException;
import dev.dragonet.LanguageModel;
import dev.dragonet.Message;
import dev.dragonet.Program;
import dev.dragonet.Reply;
import dev.dragonet.RunOptions;
import dev.dragonet.Sampling;
import dev.dragonet.ToolCall;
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

/** The chat screen's state. Its calls return at once, and a worker thread loads, generates and updates the screen. */
public final class Chat implements AutoCloseable {
  /** Everything that the screen shows. */
  public static final class Screen {
    public final String transcript;
    public final String status;
    public final boolean isBusy;
    /** The question that has just failed, so that the user can try again. It is null if none has. */
    public final Question unanswered;

    Screen(String transcript, String status, boolean isBusy, Question unanswered) {
      this.transcript = transcript;
      this.status = status;
      this.isBusy = isBusy;
      this.unanswered = unanswered;
    }
  }

  /** After this many replies that call tools, the model must answer without one. */
  static final int MOST_TOOL_ROUNDS = 3;

  private final Shelf shelf;
  private final Supplier<Sampling> sampling;
  private final Tools tools;
  private final Consumer<Screen> display;
  private final ExecutorService worker = Executors.newSingleThreadExecutor();
  private final AtomicBoolean isBusy = new AtomicBoolean();
  private volatile boolean isStopped;
  private volatile LanguageModel model;
  // Only the worker thread touches the fields below.
  private Dialogue dialogue;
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

  /** Starts a reply. Returns false if the question is blank, or the last reply has not ended. */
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
    // The listener is not called while the model reads a photo or a long prompt.
    LanguageModel loaded = model;
    if (loaded != null) {
      loaded.stop();
    }
  }

  public void clear() {
    stop();
    worker.execute(() -> {
      forget();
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
    worker.execute(this::forget);
    worker.shutdown();
  }

  /** Answers one question. The history and the transcript change only if that succeeds. */
  private Screen answer(String name, String backend, Question question) {
    StringBuilder shown = new StringBuilder(transcript);
    newParagraph(shown).append(question);
    display.accept(new Screen(shown.toString(), "Reading…", true, null));
    load(name, backend);
    ChatOptions options = optionsFor(question);
    dialogue().ask(question.text, question.readPhotos());
    for (int round = 0;; round++) {
      Sampling settings = round < MOST_TOOL_ROUNDS ? sampling.get() : sampling.get().toolChoice("none");
      Reply reply = dialogue.reply(model, options, settings, listener(newParagraph(shown)));
      // A template may refuse a call that has no result, so the calls of a stopped reply are run too.
      for (ToolCall call : reply.getToolCalls()) {
        String result = tools.run(call.getName(), call.getArguments());
        dialogue.addToolResult(call.getName(), result);
        String line = "[" + call.getName() + " " + Json.of(call.getArguments()) + ": " + result + "]";
        newParagraph(shown).append(Dialogue.printable(line));
      }
      boolean hasEnded = !reply.getNotice().isEmpty();
      if (reply.getToolCalls().isEmpty() || isStopped || hasEnded) {
        transcript = shown.toString();
        return new Screen(transcript, hasEnded ? reply.getNotice() + " Start a new chat." : speed(), false, null);
      }
    }
  }

  /** Returns a listener that adds the answer to {@code shown}, and updates the screen. */
  private BiConsumer<Reply.Kind, String> listener(StringBuilder shown) {
    return (kind, text) -> {
      String activity = kind == Reply.Kind.THOUGHT ? "Thinking at " : "";
      display.accept(new Screen(shown.append(text).toString(), activity + speed(), true, null));
      if (isStopped) {
        model.stop();
      }
    };
  }

  private ChatOptions optionsFor(Question question) {
    if (!question.offersTools) {
      return new ChatOptions();
    }
    ChatOptions options = new ChatOptions().tools(Tools.SCHEMAS);
    List<Message> probe = Collections.singletonList(Message.user("?"));
    if (model.hasChatTemplate() && Arrays.equals(model.tokenize(probe, options), model.tokenize(probe))) {
      throw Shelf.invalid("this model's chat template has no place for tools; turn them off, or choose another model");
    }
    return options;
  }

  private Dialogue dialogue() {
    if (dialogue == null) {
      dialogue = new Dialogue().showOnlyAnswers(true);
    }
    return dialogue;
  }

  private void forget() {
    if (dialogue != null) {
      dialogue.close();
    }
    dialogue = null;
    transcript = "";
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

  private String speed() {
    return String.format(Locale.ROOT, "%.1f tokens/s on %s", dialogue.getTokensPerSecond(), place);
  }

  private static StringBuilder newParagraph(StringBuilder text) {
    boolean isOpen = text.length() > 0 && text.indexOf("\n\n", text.length() - 2) < 0;
    return text.append(isOpen ? "\n\n" : "");
  }
}
