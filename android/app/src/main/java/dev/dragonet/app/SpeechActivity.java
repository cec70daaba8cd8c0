package dev.dragonet.app;

import android.Manifest;
import android.app.Activity;
import android.content.pm.PackageManager;
import android.os.Bundle;
import android.widget.TextView;
import dev.dragonet.app.logic.Dictation;

public final class SpeechActivity extends Activity {
  private Picker picker;
  private Dictation dictation;
  private TextView status;

  @Override
  protected void onCreate(Bundle state) {
    super.onCreate(state);
    setContentView(R.layout.speech);
    picker = new Picker(this);
    status = findViewById(R.id.status);
    picker.refresh(status);
    dictation = new Dictation(picker.shelf, screen -> runOnUiThread(() -> show(screen)));
    findViewById(R.id.record).setOnClickListener(button -> startRecording());
    findViewById(R.id.stop).setOnClickListener(button -> dictation.stop());
  }

  @Override
  public void onRequestPermissionsResult(int request, String[] permissions, int[] results) {
    if (mayRecord()) {
      startRecording();
    } else {
      status.setText(R.string.no_microphone);
    }
  }

  @Override
  protected void onStop() {
    // Android gives an app in the background only silence.
    dictation.stop();
    super.onStop();
  }

  @Override
  protected void onDestroy() {
    dictation.close();
    super.onDestroy();
  }

  private boolean mayRecord() {
    return checkSelfPermission(Manifest.permission.RECORD_AUDIO) == PackageManager.PERMISSION_GRANTED;
  }

  private void startRecording() {
    picker.refresh(status);
    if (picker.model() == null) {
      return;
    }
    if (mayRecord()) {
      dictation.start(picker.model(), picker.backend(), new PhoneMicrophone());
    } else {
      requestPermissions(new String[] {Manifest.permission.RECORD_AUDIO}, 0);
    }
  }

  private void show(Dictation.Screen screen) {
    this.<TextView>findViewById(R.id.transcript).setText(screen.text);
    status.setText(screen.status);
    findViewById(R.id.record).setEnabled(!screen.isBusy);
    findViewById(R.id.stop).setEnabled(screen.isBusy);
  }
}
