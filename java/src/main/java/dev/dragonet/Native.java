package dev.dragonet;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.List;

/** The functions of libdragonet_jni.so, which java/jni describes. Text crosses as UTF-8. */
final class Native {
  static final int INPUTS = 0;
  static final int OUTPUTS = 1;
  static final int EXAMPLES = 2;

  static {
    System.loadLibrary("dragonet_jni");
  }

  private Native() {}

  /** Receives a reply. Returning false from either method ends it. */
  interface Stream {
    boolean accept(int kind, byte[] piece);

    /** Is polled often while the prompt is being computed. */
    boolean goesOn();
  }

  static native byte[] version();

  static native long load(byte[] path, ByteBuffer buffer, int fd, long offset, long bytes, byte[][] texts, int threads,
      boolean verify, boolean onlinePrepare, int[] codes, long maxMemory, long maxLoopRounds, int selfTest);

  static native void freeProgram(long program);

  static native boolean isEmulated(long program);

  static native byte[][] targets(long program);

  static native byte[][] methods(long program);

  static native byte[][] portNames(long program, int method, int side);

  static native long[] portLayout(long program, int method, int side, int index);

  static native byte[][] placement(long program);

  static native long[] frameLayout(long program, int method, int index, Frame frame);

  static native void prepareFrame(long program, int method, int index, Frame frame, ByteBuffer buffer);

  static native void mapBoxes(long program, int method, int index, Frame frame, int coordinates, float[] boxes);

  static native long newSession(long program);

  static native void freeSession(long session);

  static native void reset(long session);

  static native void run(long session, int method, ByteBuffer[] inputs, long[][] inputLayouts, ByteBuffer[] outputs,
      long[][] outputLayouts, int[] codes);

  static native byte[][] profile(long session);

  static native long[] languageModelInfo(long program);

  static native long newLanguageModel(long program);

  static native void freeLanguageModel(long model);

  static native long languageModelProgram(long model);

  static native int[] tokenize(long model, byte[] json, Frame[] photos);

  static native byte[] detokenize(long model, int[] tokens);

  static native byte[] generate(long model, int[] prompt, byte[] chat, Frame[] photos, byte[] settings, Stream stream);

  static native long newConversation(long model, byte[] path);

  static native void saveConversation(long model, byte[] path);

  static native byte[] messages(long model);

  static native long newDialogue(byte[] opening);

  static native void freeDialogue(long dialogue);

  static native void ask(long dialogue, byte[] text, Frame[] photos);

  static native void addToolResult(long dialogue, byte[] name, byte[] result);

  static native byte[] reply(long dialogue, long model, byte[] options, Stream stream);

  static native double tokensPerSecond(long dialogue);

  static native byte[] printable(byte[] text);

  static native long newBench(byte[] options);

  static native void freeBench(long bench);

  static native byte[] runBench(long bench, long program);

  static native long newEmbedder(long program);

  static native void freeEmbedder(long embedder);

  static native long embedderProgram(long embedder);

  static native long[] embedderInfo(long embedder);

  static native void embed(long embedder, byte[][] texts, byte[] promptName, byte[] prompt, float[] vectors);

  static native long newSpeech(long program);

  static native void freeSpeech(long speech);

  static native long speechProgram(long speech);

  static native byte[][] speechLanguages(long speech);

  static native void startSpeech(long speech, int sampleRate, int channels, byte[] language, int task);

  static native void pushSpeech(long speech, ByteBuffer samples, int dtype, int count);

  static native void finishSpeech(long speech);

  static native void stopSpeech(long speech);

  static native byte[][] transcript(long speech);

  static native byte[][] segments(long speech, int first);

  /** Called from C++. */
  private static void fail(int status, byte[] message) {
    throw new DragonetException(DragonetException.Code.values()[status - 1], text(message));
  }

  /** Called from C++. */
  private static ByteBuffer allocate(ByteBuffer[] outputs, int index, long bytes) {
    outputs[index] = Tensor.newBuffer(bytes);
    return outputs[index];
  }

  static String text(byte[] bytes) {
    return new String(bytes, StandardCharsets.UTF_8);
  }

  static String[] texts(byte[][] all) {
    String[] texts = new String[all.length];
    for (int i = 0; i < all.length; i++) {
      texts[i] = text(all[i]);
    }
    return texts;
  }

  /** Encodes text for the C API, which would take a null character for the end of the string. */
  static byte[] cString(String text) {
    DragonetException.require(text.indexOf('\0') < 0, "a name, path or JSON text has a null character; remove it");
    return text.getBytes(StandardCharsets.UTF_8);
  }

  static byte[][] cStrings(List<String> texts) {
    return texts.stream().map(Native::cString).toArray(byte[][] ::new);
  }
}
