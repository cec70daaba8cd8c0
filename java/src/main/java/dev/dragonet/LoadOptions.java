package dev.dragonet;

import java.io.File;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;

/** How a program is loaded. By default it takes the first variant that this hardware runs, on its fast cores. */
public final class LoadOptions {
  /** When an accelerator's variant is tried on the probes in its file. The order is the C API's. */
  public enum SelfTest {
    /** For each file, device, driver and version of QNN; never on the emulator. */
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

  /** Only this variant, such as "SM8650" or "cpu". */
  public LoadOptions target(String name) {
    DragonetException.require(!name.isEmpty(), "the target is empty; leave it out to let Dragonet choose");
    target = name;
    return this;
  }

  /** Only the variants for this backend. An app that needs the NPU then gets an exception, and not a slow model. */
  public LoadOptions backend(Backend chosen) {
    backend = chosen.id;
    return this;
  }

  public LoadOptions threads(int count) {
    DragonetException.require(count > 0, "threads must be 1 or more, not " + count);
    threads = count;
    return this;
  }

  /** False skips the checksum of the weights, and nothing else. */
  public LoadOptions verify(boolean checks) {
    verify = checks;
    return this;
  }

  /** The folder of Qualcomm's libraries. An Android app needs none, as its own is searched. */
  public LoadOptions qnnPath(File folder) {
    qnnPath = folder.getPath();
    return this;
  }

  /**
   * Keeps code that is prepared on the device, the self-test's verdict and the count of crashes. By default it is
   * dragonet/ in the user's or the app's cache.
   */
  public LoadOptions cacheDir(File folder) {
    cacheDir = folder.getPath();
    return this;
  }

  /** A copy of these options, with this cache folder unless they have their own. */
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

  public LoadOptions selfTest(SelfTest when) {
    selfTest = Objects.requireNonNull(when, "when");
    return this;
  }

  /** Prepares the NPU's code here even if the file has some that fits. */
  public LoadOptions onlinePrepare(boolean prepares) {
    onlinePrepare = prepares;
    return this;
  }

  /** The most that the program and its sessions may allocate together. By default, all that the device has. */
  public LoadOptions maxMemory(long bytes) {
    DragonetException.require(bytes > 0, "maxMemory must be 1 or more, not " + bytes);
    maxMemory = bytes;
    return this;
  }

  /** Of all loops and branches in one run. By default, a million. */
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

  /** For runs that do not choose, as a language model's cannot. */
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
