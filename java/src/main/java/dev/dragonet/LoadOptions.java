package dev.dragonet;

import java.io.File;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;

/** Options for loading a program. The default is the first variant that this hardware runs, on its fast cores. */
public final class LoadOptions {
  /** Says when an accelerator is checked against test results stored in the file. The order matches the C API's. */
  public enum SelfTest {
    /** Tests once for each file, device, driver and version of QNN, and never on the emulator. */
    ONCE,
    ALWAYS,
    NEVER
  }

  private String target = "";
  private String backend = "";
  private String qnnPath = "";
  private String cacheDir = "";
  private final List<String> kernelLibraries = new ArrayList<>();
  int threads;
  boolean verify = true;
  boolean onlinePrepare;
  long maxMemory;
  long maxLoopRounds;
  SelfTest selfTest = SelfTest.ONCE;
  int[] codes = new RunOptions().codes;

  /** Loads only the variant for this target, such as "SM8650" or "cpu". */
  public LoadOptions target(String name) {
    DragonetException.require(!name.isEmpty(), "the target is empty; leave it out to let Dragonet choose");
    target = name;
    return this;
  }

  /** Loads only this backend's variants. An app that needs the NPU then gets an exception, and not a slow model. */
  public LoadOptions backend(Backend chosen) {
    backend = chosen.id;
    return this;
  }

  /** Sets the number of CPU threads. The default is one for each performance core. */
  public LoadOptions threads(int count) {
    DragonetException.require(count > 0, "threads must be 1 or more, not " + count);
    threads = count;
    return this;
  }

  /** Sets whether the weights' checksum is verified. Every other check of the file always runs. */
  public LoadOptions verify(boolean checks) {
    verify = checks;
    return this;
  }

  /** Sets the folder of Qualcomm's libraries. An Android app need not, since its own libraries are searched. */
  public LoadOptions qnnPath(File folder) {
    qnnPath = folder.getPath();
    return this;
  }

  /**
   * Sets the folder for code that is prepared on the device, the self-test's verdict and the count of crashes. The
   * default is dragonet/ in the user's or the app's cache.
   */
  public LoadOptions cacheDir(File folder) {
    cacheDir = folder.getPath();
    return this;
  }

  /** Returns a copy of these options that uses this cache folder, unless they name one already. */
  public LoadOptions withDefaultCacheDir(File folder) {
    LoadOptions copy = new LoadOptions();
    copy.target = target;
    copy.backend = backend;
    copy.qnnPath = qnnPath;
    copy.cacheDir = cacheDir.isEmpty() ? folder.getPath() : cacheDir;
    copy.kernelLibraries.addAll(kernelLibraries);
    copy.threads = threads;
    copy.verify = verify;
    copy.onlinePrepare = onlinePrepare;
    copy.maxMemory = maxMemory;
    copy.maxLoopRounds = maxLoopRounds;
    copy.selfTest = selfTest;
    copy.codes = codes;
    return copy;
  }

  /** Sets when the accelerator's self-test runs. The default is ONCE. */
  public LoadOptions selfTest(SelfTest when) {
    selfTest = Objects.requireNonNull(when, "when");
    return this;
  }

  /** Sets whether the NPU's code is compiled on the device even if the file has code that fits. */
  public LoadOptions onlinePrepare(boolean prepares) {
    onlinePrepare = prepares;
    return this;
  }

  /** Limits the bytes that the program and its sessions allocate together. The default is the device's memory. */
  public LoadOptions maxMemory(long bytes) {
    DragonetException.require(bytes > 0, "maxMemory must be 1 or more, not " + bytes);
    maxMemory = bytes;
    return this;
  }

  /** Limits the loop iterations and branches in one run. The default is a million. */
  public LoadOptions maxLoopRounds(long rounds) {
    DragonetException.require(rounds > 0, "maxLoopRounds must be 1 or more, not " + rounds);
    maxLoopRounds = rounds;
    return this;
  }

  /** Adds a shared library with the kernels of custom operators. */
  public LoadOptions kernelLibrary(File library) {
    kernelLibraries.add(library.getAbsolutePath());
    return this;
  }

  /** Sets the defaults for every run. This is the only way to choose them for a language model. */
  public LoadOptions runOptions(RunOptions options) {
    codes = options.codes.clone();
    return this;
  }

  byte[][] texts() {
    // An Android app has no HOME, but its folder for temporary files is its own cache.
    boolean takesAppsCache = cacheDir.isEmpty() && "Dalvik".equals(System.getProperty("java.vm.name"));
    String cache = takesAppsCache ? new File(System.getProperty("java.io.tmpdir"), "dragonet").getPath() : cacheDir;
    List<String> texts = new ArrayList<>(Arrays.asList(target, qnnPath, cache, backend));
    texts.addAll(kernelLibraries);
    return Native.cStrings(texts);
  }
}
