package dev.dragonet.app.logic;

import dev.dragonet.Bench;
import dev.dragonet.Dialogue;
import dev.dragonet.DragonetException;
import dev.dragonet.RunOptions;
import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;

/** Measures a model once with {@link Bench}, and saves the report. Its keys are those of `dragonet bench --json`. */
public final class Benchmark {
  static final String FILE = "benchmark.json";

  private final Shelf shelf;
  private final String name;
  private final String backend;
  private final int runs;
  private final int threads;
  private final Map<String, Object> report = new LinkedHashMap<>();

  /** A null backend, 0 runs and 0 threads select the defaults. */
  public Benchmark(Shelf shelf, String name, String backend, int runs, int threads) {
    this.shelf = shelf;
    this.name = name;
    this.backend = backend;
    this.runs = runs;
    this.threads = threads;
  }

  /** Returns the report as text. benchmark.json is absent during the run, and then has the report or an "error". */
  public String runAndSave() {
    Path file = new File(shelf.getFolder(), FILE).toPath();
    try {
      Files.deleteIfExists(file);
      run();
      Path draft = Files.write(file.resolveSibling(FILE + ".part"), Json.of(report).getBytes(StandardCharsets.UTF_8));
      Files.move(draft, file, StandardCopyOption.REPLACE_EXISTING);
      return describe(report, "") + "Saved as " + file;
    } catch (IOException failure) {
      return describe(report, "") + "Cannot write " + file + ": " + failure;
    }
  }

  Map<String, Object> run() {
    report.put("model", name);
    try {
      Bench bench = runs != 0 ? new Bench().runs(runs) : new Bench();
      report.putAll(bench.run(() -> shelf.load(name, backend, threads, RunOptions.Performance.BURST)));
    } catch (DragonetException | OutOfMemoryError failure) {
      report.put("error", String.valueOf(failure.getMessage()));
    }
    return report;
  }

  private static String describe(Map<?, ?> facts, String indent) {
    StringBuilder text = new StringBuilder();
    facts.forEach((key, value) -> {
      if (Collections.emptyList().equals(value)) {
        return;
      }
      if (!(value instanceof Map)) {
        Object shown = value instanceof Double ? String.format(Locale.ROOT, "%.4g", value) : value;
        text.append(indent).append(key).append(": ").append(shown).append('\n');
      } else if (!((Map<?, ?>) value).isEmpty()) {
        text.append(indent).append(key).append('\n').append(describe((Map<?, ?>) value, indent + "  "));
      }
    });
    return Dialogue.printable(text.toString());
  }
}
