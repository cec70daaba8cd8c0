package dev.dragonet;

import java.io.File;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** How a program is loaded. By default it takes the first variant that this hardware runs, on its fast cores. */
public final class LoadOptions {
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
  int[] codes = new RunOptions().codes;

  /** Only this variant, such as "SM8650" or "cpu". */
  public LoadOptions target(String name) {
    DragonetException.require(!name.isEmpty(), "the target is empty; leave it out to let Dragonet choose");
    target = name;
    return this;
  }

  /** Only the variants for this backend. */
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

  /** Keeps code that is prepared on the device, as the GPU's always is. In an app, give Context.getCodeCacheDir(). */
  public LoadOptions cacheDir(File folder) {
    cacheDir = folder.getPath();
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
    List<String> texts = new ArrayList<>(Arrays.asList(target, qnnPath, cacheDir, backend));
    texts.addAll(kernelLibraries);
    return Native.cStrings(texts);
  }
}
