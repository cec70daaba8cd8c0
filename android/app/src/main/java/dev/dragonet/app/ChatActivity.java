package dev.dragonet.app;

import android.app.Activity;
import android.content.ActivityNotFoundException;
import android.content.Intent;
import android.os.BatteryManager;
import android.os.Bundle;
import android.view.View;
import android.widget.CheckBox;
import android.widget.EditText;
import android.widget.ScrollView;
import android.widget.TextView;
import dev.dragonet.Sampling;
import dev.dragonet.app.logic.Chat;
import dev.dragonet.app.logic.Question;
import dev.dragonet.app.logic.Tools;
import java.time.ZonedDateTime;

public final class ChatActivity extends Activity {
  private Picker picker;
  private Chat chat;
  private Question.Photo photo;

  @Override
  protected void onCreate(Bundle state) {
    super.onCreate(state);
    setContentView(R.layout.chat);
    picker = new Picker(this);
    BatteryManager battery = getSystemService(BatteryManager.class);
    Tools tools = new Tools(ZonedDateTime::now, () -> battery.getIntProperty(BatteryManager.BATTERY_PROPERTY_CAPACITY));
    chat = new Chat(picker.shelf, Sampling::new, tools, screen -> runOnUiThread(() -> show(screen)));
    findViewById(R.id.send).setOnClickListener(button -> send());
    findViewById(R.id.stop).setOnClickListener(button -> chat.stop());
    findViewById(R.id.new_chat).setOnClickListener(button -> chat.clear());
    findViewById(R.id.photo).setOnClickListener(button -> togglePhoto());
    findViewById(R.id.speech).setOnClickListener(button -> leaveFor(SpeechActivity.class));
    findViewById(R.id.benchmark).setOnClickListener(button -> leaveFor(BenchmarkActivity.class));
  }

  @Override
  protected void onActivityResult(int request, int result, Intent data) {
    if (result == RESULT_OK && data != null && data.getData() != null) {
      attach(new ChosenPhoto(getContentResolver(), data.getData()));
    }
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

  private void leaveFor(Class<? extends Activity> screen) {
    // The other screen's model needs the memory, and a measurement would count it.
    chat.unload();
    startActivity(new Intent(this, screen));
  }

  private void togglePhoto() {
    if (photo != null) {
      attach(null);
      return;
    }
    try {
      // The system's picker needs no permission.
      Intent choice = new Intent(Intent.ACTION_GET_CONTENT).setType("image/*").addCategory(Intent.CATEGORY_OPENABLE);
      startActivityForResult(choice, 0);
    } catch (ActivityNotFoundException none) {
      this.<TextView>findViewById(R.id.status).setText(R.string.no_picker);
    }
  }

  private void attach(Question.Photo chosen) {
    photo = chosen;
    this.<TextView>findViewById(R.id.photo).setText(photo != null ? R.string.remove_photo : R.string.add_photo);
  }

  private void send() {
    EditText message = findViewById(R.id.message);
    picker.refresh(findViewById(R.id.status));
    CheckBox tools = findViewById(R.id.tools);
    Question question = new Question(message.getText().toString(), photo, tools.isChecked());
    if (picker.model() != null && chat.send(picker.model(), picker.backend(), question)) {
      message.setText("");
      attach(null);
    }
  }

  private void show(Chat.Screen screen) {
    this.<TextView>findViewById(R.id.transcript).setText(screen.transcript);
    this.<TextView>findViewById(R.id.status).setText(screen.status);
    findViewById(R.id.send).setEnabled(!screen.isBusy);
    findViewById(R.id.stop).setEnabled(screen.isBusy);
    EditText message = findViewById(R.id.message);
    if (screen.unanswered != null && message.length() == 0 && photo == null) {
      message.setText(screen.unanswered.text);
      attach(screen.unanswered.photo);
    }
    ScrollView scroller = findViewById(R.id.scroller);
    View transcript = findViewById(R.id.transcript);
    scroller.post(() -> scroller.scrollTo(0, transcript.getBottom()));
  }
}
