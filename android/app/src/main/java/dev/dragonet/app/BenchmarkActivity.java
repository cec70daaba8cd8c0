package dev.dragonet.app;

import android.app.Activity;
import android.content.Intent;
import android.os.Bundle;
import android.util.Log;
import android.widget.TextView;
import dev.dragonet.app.logic.Benchmark;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** Times a model. An intent with the extra "model" starts at once, and may add "backend", "runs" and "threads". */
public final class BenchmarkActivity extends Activity {
  // The whole process shares one worker, so that two measurements never overlap.
  private static final ExecutorService WORKER = Executors.newSingleThreadExecutor();

  private Picker picker;
  private TextView result;

  @Override
  protected void onCreate(Bundle state) {
    super.onCreate(state);
    setContentView(R.layout.benchmark);
    picker = new Picker(this);
    result = findViewById(R.id.result);
    picker.refresh(result);
    findViewById(R.id.run).setOnClickListener(button -> {
      picker.refresh(result);
      if (picker.model() != null) {
        start(new Benchmark(picker.shelf, picker.model(), picker.backend(), 0, 0));
      }
    });
    Intent intent = getIntent();
    if (state == null && intent.hasExtra("model")) {
      start(new Benchmark(picker.shelf, intent.getStringExtra("model"), intent.getStringExtra("backend"),
          intent.getIntExtra("runs", 0), intent.getIntExtra("threads", 0)));
    }
  }

  private void start(Benchmark benchmark) {
    result.setText(R.string.running);
    findViewById(R.id.run).setEnabled(false);
    WORKER.execute(() -> {
      String summary = benchmark.runAndSave();
      Log.i("dragonet", summary);
      runOnUiThread(() -> {
        result.setText(summary);
        findViewById(R.id.run).setEnabled(true);
      });
    });
  }
}
