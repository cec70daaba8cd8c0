package dev.dragonet.app.logic;

import dev.dragonet.DType;
import dev.dragonet.DragonetException;
import dev.dragonet.LanguageModel;
import dev.dragonet.Placement;
import dev.dragonet.Program;
import dev.dragonet.RunOptions;
import dev.dragonet.Sampling;
import dev.dragonet.Session;
import dev.dragonet.Tensor;
import dev.dragonet.TensorInfo;
import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Random;

/** One measurement of a model. Its times are named as those of `dragonet bench --json` are. */
public final class Benchmark {
  static final String FILE = "benchmark.json";
  private static final int MOST_RUNS = 1_000_000;
  private static final int PROMPT_TOKENS = 256;
  private static final int NEW_TOKENS = 64;
  private static final String TEXT = "A dragon is a large legendary creature in the folklore of many cultures. ";

  private final Shelf shelf;
  private final String name;
  private final String backend;
  private final int runs;
  private final int threads;
  private final Map<String, Object> report = new LinkedHashMap<>();
  private final Map<String, Object> seconds = new LinkedHashMap<>();

  /** A null backend, 0 runs and 0 threads are the defaults. */
  public Benchmark(Shelf shelf, String name, String backend, int runs, int threads) {
    this.shelf = shelf;
    this.name = name;
    this.backend = backend;
    this.runs = runs;
    this.threads = threads;
  }

  /** Returns the report for people. benchmark.json is absent meanwhile, and then has the report or an "error". */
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
      measure();
    } catch (DragonetException | OutOfMemoryError failure) {
      report.put("error", String.valueOf(failure.getMessage()));
    }
    return report;
  }

  private void measure() {
    if (runs < 0 || runs > MOST_RUNS) {
      throw Shelf.invalid("runs must be from 1 to " + MOST_RUNS + ", not " + runs);
    }
    Memory memory = new Memory();
    long start = System.nanoTime();
    try (Program program = shelf.load(name, backend, threads, RunOptions.Performance.BURST)) {
      report.put("target", program.getTarget());
      report.put("emulated", program.isEmulated());
      report.put("skipped", program.getSkipped());
      report.put("seconds", seconds);
      if (program.isLanguageModel()) {
        try (LanguageModel model = new LanguageModel(program)) {
          seconds.put("load", since(start));
          timeReplies(model);
          report.put("memory_bytes", memory.growth());
        }
      } else {
        try (Session session = program.newSession()) {
          seconds.put("load", since(start));
          timeRuns(session, program.getMethods().get(0).getExamples());
          report.put("memory_bytes", memory.growth());
        }
      }
      addPlacement(program.getPlacement());
    }
  }

  private void timeRuns(Session session, List<TensorInfo> ports) {
    List<Tensor> inputs = new ArrayList<>();
    ports.forEach(port -> inputs.add(madeUp(port)));
    report.put("made_up_inputs", !inputs.isEmpty());
    RunOptions options = new RunOptions();
    long start = System.nanoTime();
    List<Tensor> outputs = session.run(inputs, options);
    seconds.put("first_run", since(start));
    double[] times = new double[runs != 0 ? runs : 20];
    for (int i = 0; i < times.length; i++) {
      // Each run then does the same work, and a cache never fills.
      session.reset();
      start = System.nanoTime();
      session.run(inputs, outputs, options);
      times[i] = since(start);
    }
    report.put("runs", times.length);
    seconds.put("median", quantile(times, 0.5));
    seconds.put("p90", quantile(times, 0.9));
    seconds.put("p99", quantile(times, 0.99));
    seconds.put("slowest", quantile(times, 1));
  }

  private void timeReplies(LanguageModel model) {
    int[] text = model.tokenize(TEXT);
    int[] prompt = new int[Math.max(Math.min(PROMPT_TOKENS, model.getContext() / 2), 1)];
    double[] firsts = new double[runs != 0 ? runs : 3];
    double[] speeds = new double[firsts.length];
    int fewest = NEW_TOKENS;
    // The first reply reads the weights from the disk, and does not count.
    for (int i = -1; i < firsts.length; i++) {
      // Each prompt begins elsewhere, so that the cache holds none of it.
      int shift = i + 1;
      Arrays.setAll(prompt, place -> text[(place + shift) % text.length]);
      TokenClock clock = new TokenClock();
      // With speculation, the speed would depend on what the model happens to write.
      Sampling sampling = new Sampling().temperature(0).speculate(false).maxNewTokens(i < 0 ? 2 : NEW_TOKENS);
      model.generate(prompt, sampling, piece -> clock.tick());
      if (i >= 0) {
        firsts[i] = clock.firstTokenSeconds();
        speeds[i] = clock.tokensPerSecond();
        fewest = Math.min(fewest, clock.tokens());
      }
    }
    if (fewest < 2) {
      throw Shelf.invalid("the model ends its reply at once; time it with `dragonet bench --device`");
    }
    report.put("runs", firsts.length);
    report.put("prompt_tokens", prompt.length);
    report.put("new_tokens", fewest);
    report.put("first_token_seconds", quantile(firsts, 0.5));
    report.put("prefill_tokens_per_second", prompt.length / quantile(firsts, 0.5));
    report.put("decode_tokens_per_second", quantile(speeds, 0.5));
  }

  private void addPlacement(List<Placement> records) {
    Map<String, Integer> counts = new LinkedHashMap<>();
    Map<String, Integer> fallbacks = new LinkedHashMap<>();
    for (Placement record : records) {
      counts.merge(record.getBackend().name().toLowerCase(Locale.ROOT), 1, Integer::sum);
      if (!record.getReason().isEmpty()) {
        fallbacks.merge(record.getOp() + " (" + record.getReason() + ")", 1, Integer::sum);
      }
    }
    report.put("operators", counts);
    report.put("fallbacks", fallbacks);
  }

  /** Noise for float32, and otherwise ones, since a zero would mask everything or divide. */
  private static Tensor madeUp(TensorInfo port) {
    Tensor tensor = port.allocate();
    Random random = new Random(0);
    for (ByteBuffer bytes = tensor.getBuffer(); bytes.hasRemaining();) {
      long bits =
          port.getDtype() == DType.FLOAT32 ? Float.floatToIntBits((float) random.nextGaussian()) : one(port.getDtype());
      for (int i = 0; i < port.getDtype().getBytes(); i++) {
        bytes.put((byte) (bits >> (8 * i)));
      }
    }
    return tensor;
  }

  private static long one(DType dtype) {
    switch (dtype) {
      case FLOAT16: return 0x3c00;
      case BFLOAT16: return 0x3f80;
      case FLOAT64: return Double.doubleToLongBits(1);
      default: return 1;
    }
  }

  static double quantile(double[] values, double share) {
    double[] sorted = values.clone();
    Arrays.sort(sorted);
    double place = share * (sorted.length - 1);
    int below = (int) place;
    return sorted[below] + (sorted[Math.min(below + 1, sorted.length - 1)] - sorted[below]) * (place - below);
  }

  private static double since(long start) {
    return (System.nanoTime() - start) / 1e9;
  }

  private static String describe(Map<?, ?> facts, String indent) {
    StringBuilder text = new StringBuilder();
    facts.forEach((key, value) -> {
      if (!(value instanceof Map)) {
        Object shown = value instanceof Double ? String.format(Locale.ROOT, "%.4g", value) : value;
        text.append(indent).append(key).append(": ").append(shown).append('\n');
      } else if (!((Map<?, ?>) value).isEmpty()) {
        text.append(indent).append(key).append('\n').append(describe((Map<?, ?>) value, indent + "  "));
      }
    });
    return text.toString();
  }
}
