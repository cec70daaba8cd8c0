package dev.dragonet.app.logic;

import dev.dragonet.Backend;
import dev.dragonet.DragonetException;
import dev.dragonet.LoadOptions;
import dev.dragonet.Program;
import dev.dragonet.RunOptions;
import java.io.File;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Locale;

/** The app's folder of models. */
public final class Shelf {
  public static final List<String> BACKENDS = Collections.unmodifiableList(Arrays.asList("auto", "npu", "gpu", "cpu"));

  private final File folder;
  private final File cache;

  public Shelf(File folder, File cache) {
    this.folder = folder;
    this.cache = cache;
  }

  public File getFolder() {
    return folder;
  }

  public List<String> names() {
    String[] found = folder.list((parent, name) -> name.toLowerCase(Locale.ROOT).endsWith(".dgn"));
    List<String> names = new ArrayList<>(Arrays.asList(found != null ? found : new String[0]));
    Collections.sort(names);
    return names;
  }

  /** Loads a model. A null backend means "auto", and 0 threads means every performance core. */
  Program load(String name, String backend, int threads, RunOptions.Performance performance) {
    // This keeps an intent from naming any path outside the list.
    if (!names().contains(name)) {
      throw invalid("there is no model " + name + " in " + folder + "; it has " + names());
    }
    String chosen = backend == null ? "auto" : backend.toLowerCase(Locale.ROOT);
    if (!BACKENDS.contains(chosen)) {
      throw invalid("there is no backend '" + backend + "'; there are " + String.join(", ", BACKENDS));
    }
    LoadOptions options = new LoadOptions().cacheDir(cache).runOptions(new RunOptions().performance(performance));
    if (!chosen.equals("auto")) {
      options.backend(Backend.valueOf(chosen.toUpperCase(Locale.ROOT)));
    }
    return Program.load(new File(folder, name), threads != 0 ? options.threads(threads) : options);
  }

  /** Returns where the program runs, and why each preferred variant was skipped. */
  static String placeOf(Program program) {
    StringBuilder text = new StringBuilder(program.getTarget());
    program.getSkipped().forEach((target, reason) -> text.append("\nSkipped " + target + ": " + reason));
    return text.toString();
  }

  static DragonetException invalid(String message) {
    return new DragonetException(DragonetException.Code.INVALID_ARGUMENT, message);
  }
}
