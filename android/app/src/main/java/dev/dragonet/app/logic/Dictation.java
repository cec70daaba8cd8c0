package dev.dragonet.app.logic;

import dev.dragonet.DragonetException;
import dev.dragonet.Program;
import dev.dragonet.Recording;
import dev.dragonet.RunOptions;
import dev.dragonet.SpeechModel;
import dev.dragonet.Transcript;
import java.io.IOException;
import java.util.Locale;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;

/** Turns a microphone's sound into text. Its calls return at once, and its own thread updates the screen. */
public final class Dictation implements AutoCloseable {
  /** Everything that the screen shows. */
  public static final class Screen {
    public final String text;
    public final String status;
    public final boolean isBusy;

    Screen(String text, String status, boolean isBusy) {
      this.text = text;
      this.status = status;
      this.isBusy = isBusy;
    }
  }

  private final Shelf shelf;
  private final Consumer<Screen> display;
  private final ExecutorService worker = Executors.newSingleThreadExecutor();
  private final AtomicBoolean isBusy = new AtomicBoolean();
  private volatile Recorder recorder;
  private SpeechModel model;
  private boolean isClosed;

  public Dictation(Shelf shelf, Consumer<Screen> display) {
    this.shelf = shelf;
    this.display = display;
  }

  /** Starts recording at once, so nothing is lost while the model loads. Returns false if it is still busy. */
  public boolean start(String name, String backend, Microphone microphone) {
    if (isBusy.getAndSet(true)) {
      return false;
    }
    Recorder own = new Recorder(microphone);
    recorder = own;
    worker.execute(() -> {
      StringBuilder text = new StringBuilder();
      Screen last;
      try {
        last = transcribe(name, backend, own, text);
      } catch (DragonetException | IOException | InterruptedException failure) {
        last = new Screen(text.toString().trim(), String.valueOf(failure.getMessage()), false);
      } finally {
        own.stop();
        isBusy.set(false);
      }
      display.accept(last);
    });
    return true;
  }

  /** Ends the recording. What has been recorded is still transcribed. */
  public void stop() {
    if (recorder != null) {
      recorder.stop();
    }
  }

  /** Ends the recording, and drops what has not been transcribed yet. */
  @Override
  public synchronized void close() {
    isClosed = true;
    stop();
    if (model != null) {
      model.stop();
    }
    worker.shutdown();
  }

  private Screen transcribe(String name, String backend, Recorder sound, StringBuilder text)
      throws IOException, InterruptedException {
    display.accept(new Screen("", "Listening…", true));
    try (Program program = shelf.load(name, backend, 0, RunOptions.Performance.SUSTAINED);
        SpeechModel own = new SpeechModel(program)) {
      own.start(new Recording(sound.sampleRate));
      try {
        use(own);
        for (short[] samples; (samples = sound.take()) != null;) {
          for (Transcript.Segment segment : own.push(samples, 0, samples.length)) {
            text.append(' ').append(segment.getText().trim());
            display.accept(new Screen(text.toString().trim(), "Listening…", true));
          }
        }
        display.accept(new Screen(text.toString().trim(), "Transcribing…", true));
        Transcript whole = own.finish();
        return new Screen(whole.getText().trim(), summary(whole, Shelf.placeOf(program)), false);
      } finally {
        use(null);
      }
    }
  }

  /** The lock keeps {@link #close} from missing a model, and from stopping one that has been closed. */
  private synchronized void use(SpeechModel own) {
    model = own;
    if (isClosed && own != null) {
      own.stop();
    }
  }

  private static String summary(Transcript whole, String place) {
    String heard = whole.getText().trim().isEmpty() ? "no speech" : "speech in '" + whole.getLanguage() + "'";
    return String.format(Locale.ROOT, "%.1f s of %s, on %s", whole.getDuration(), heard, place);
  }
}
