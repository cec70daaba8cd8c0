package dev.dragonet;

import java.io.File;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.Map;

/**
 * Turns speech into text, one recording at a time. A recording may be of any length, and may come in pieces.
 *
 * <pre>{@code
 * try (SpeechModel model = SpeechModel.load(new File("speech.dgn"))) {
 *   String said = model.transcribe(samples, new Recording(44100)).getText();
 * }
 * }</pre>
 */
public final class SpeechModel implements AutoCloseable {
  private static final int PIECE = 16384;

  private final Handle handle;
  private final Object turn = new Object();
  // Samples cross in this buffer, since the runtime cannot hold a Java array while it computes.
  private final ByteBuffer piece = Tensor.newBuffer(PIECE * Float.BYTES);
  private int reportedSegments;

  /** Copies {@code count} of the caller's samples, starting at {@code first}, into {@code piece}. */
  private interface Samples {
    void copy(int first, int count);
  }

  /** Creates a speech model from a loaded program, which may be closed afterwards. */
  public SpeechModel(Program program) {
    handle = program.handle.call(pointer
        -> new Handle(this, "speech model", Native.newSpeech(pointer), Native::freeSpeech, program.handle.memory()));
  }

  /** Loads a speech model from a .dgn file. */
  public static SpeechModel load(File file) {
    return load(file, new LoadOptions());
  }

  /** Loads a speech model from a .dgn file, with options. */
  public static SpeechModel load(File file, LoadOptions options) {
    try (Program program = Program.load(file, options)) {
      return new SpeechModel(program);
    }
  }

  /** Returns the target that runs, as {@link Program#getTarget} does. */
  public String getTarget() {
    return handle.call(own -> new TargetChoice(Native.speechProgram(own))).target;
  }

  /** Returns the targets that were skipped, as {@link Program#getSkipped} does. */
  public Map<String, String> getSkipped() {
    return handle.call(own -> new TargetChoice(Native.speechProgram(own))).skipped;
  }

  /** Returns the codes of the model's languages. */
  public List<String> getLanguages() {
    return Arrays.asList(Native.texts(handle.call(Native::speechLanguages)));
  }

  /** Transcribes a whole recording of samples from -1 to 1. Calls from several threads take turns. */
  public Transcript transcribe(float[] samples, Recording recording) {
    synchronized (turn) {
      start(recording);
      push(samples, 0, samples.length);
      return finish();
    }
  }

  /** Transcribes a whole recording of 16-bit samples. */
  public Transcript transcribe(short[] samples, Recording recording) {
    synchronized (turn) {
      start(recording);
      push(samples, 0, samples.length);
      return finish();
    }
  }

  /** Begins a recording that arrives in pieces, and discards the previous one. */
  public void start(Recording recording) {
    byte[] language = Native.cString(recording.language);
    synchronized (turn) {
      handle.run(speech
          -> Native.startSpeech(speech, recording.sampleRate, recording.channels, language, recording.task.ordinal()));
      reportedSegments = 0;
    }
  }

  /**
   * Takes the next samples, and returns the segments that they complete. It blocks while it transcribes a window, so
   * read a microphone on another thread.
   */
  public List<Transcript.Segment> push(float[] samples, int offset, int count) {
    return push(
        DType.FLOAT32, offset, count, samples.length, (first, n) -> piece.asFloatBuffer().put(samples, first, n));
  }

  /** Takes the next 16-bit samples, as AudioRecord and MediaCodec give them, and returns the completed segments. */
  public List<Transcript.Segment> push(short[] samples, int offset, int count) {
    return push(DType.INT16, offset, count, samples.length, (first, n) -> piece.asShortBuffer().put(samples, first, n));
  }

  /** Transcribes the remaining samples, and returns the whole transcript. */
  public Transcript finish() {
    synchronized (turn) {
      return handle.call(speech -> {
        Native.finishSpeech(speech);
        return new Transcript(Native.transcript(speech), Transcript.Segment.from(Native.segments(speech, 0)));
      });
    }
  }

  /** Ends the current recording, from any thread. The transcript so far is kept. */
  public void stop() {
    handle.run(Native::stopSpeech);
  }

  /** Stops any recording, and frees the model once the running call has ended. */
  @Override
  public void close() {
    try {
      stop();
    } catch (IllegalStateException closedAlready) {
      return;
    }
    handle.close();
  }

  private List<Transcript.Segment> push(DType dtype, int offset, int count, int length, Samples samples) {
    DragonetException.require(offset >= 0 && count >= 0 && count <= length - offset,
        "the offset and the count reach beyond the array's " + length + " samples");
    synchronized (turn) {
      return handle.call(speech -> {
        for (int left = count; left > 0; left -= PIECE) {
          samples.copy(offset + count - left, Math.min(left, PIECE));
          Native.pushSpeech(speech, piece, dtype.ordinal(), Math.min(left, PIECE));
        }
        List<Transcript.Segment> added = Transcript.Segment.from(Native.segments(speech, reportedSegments));
        reportedSegments += added.size();
        return added;
      });
    }
  }
}
