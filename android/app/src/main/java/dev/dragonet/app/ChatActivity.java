package dev.dragonet.app;

import android.app.Activity;
import android.content.Intent;
import android.os.Bundle;
import android.view.View;
import android.widget.EditText;
import android.widget.ScrollView;
import android.widget.TextView;
import dev.dragonet.Sampling;
import dev.dragonet.app.logic.Chat;

public final class ChatActivity extends Activity {
  private Picker picker;
  private Chat chat;

  @Override
  protected void onCreate(Bundle state) {
    super.onCreate(state);
    setContentView(R.layout.chat);
    picker = new Picker(this);
    // Small models wander at the temperature of 1 that they were trained at.
    chat = new Chat(picker.shelf, new Sampling(), screen -> runOnUiThread(() -> show(screen)));
    findViewById(R.id.send).setOnClickListener(button -> send());
    findViewById(R.id.stop).setOnClickListener(button -> chat.stop());
    findViewById(R.id.new_chat).setOnClickListener(button -> chat.clear());
    findViewById(R.id.benchmark).setOnClickListener(button -> {
      // The model would count in the measurement's memory.
      chat.unload();
      startActivity(new Intent(this, BenchmarkActivity.class));
    });
  }

  @Override
  protected void onResume() {
    super.onResume();
    picker.refresh(findViewById(R.id.status));
  }

  @Override
  protected void onDestroy() {
    chat.close();
    super.onDestroy();
  }

  private void send() {
    EditText message = findViewById(R.id.message);
    picker.refresh(findViewById(R.id.status));
    if (picker.model() != null && chat.send(picker.model(), picker.backend(), message.getText().toString())) {
      message.setText("");
    }
  }

  private void show(Chat.Screen screen) {
    this.<TextView>findViewById(R.id.transcript).setText(screen.transcript);
    this.<TextView>findViewById(R.id.status).setText(screen.status);
    findViewById(R.id.send).setEnabled(!screen.isBusy);
    findViewById(R.id.stop).setEnabled(screen.isBusy);
    EditText message = findViewById(R.id.message);
    if (screen.unanswered != null && message.length() == 0) {
      message.setText(screen.unanswered);
    }
    ScrollView scroller = findViewById(R.id.scroller);
    View transcript = findViewById(R.id.transcript);
    scroller.post(() -> scroller.scrollTo(0, transcript.getBottom()));
  }
}
