package dev.dragonet.app;

import android.app.Activity;
import android.widget.ArrayAdapter;
import android.widget.Spinner;
import android.widget.TextView;
import dev.dragonet.app.logic.Shelf;
import java.io.File;
import java.util.List;

/** The two lists at the top of a screen, of models and of backends. */
final class Picker {
  final Shelf shelf;
  private final Activity activity;
  private final Spinner models;
  private final Spinner backends;

  Picker(Activity activity) {
    this.activity = activity;
    // adb may write to this folder. It is null while the storage is not mounted.
    File shared = activity.getExternalFilesDir(null);
    shelf = new Shelf(shared != null ? shared : activity.getFilesDir(), activity.getCodeCacheDir());
    models = activity.findViewById(R.id.model);
    backends = activity.findViewById(R.id.backend);
    fill(backends, Shelf.BACKENDS);
  }

  /** Lists the models again. If there is none, {@code advice} says how to get one. */
  void refresh(TextView advice) {
    List<String> names = shelf.names();
    fill(models, names);
    if (names.isEmpty()) {
      advice.setText(activity.getString(R.string.no_models, shelf.getFolder()));
    }
  }

  /** Returns the chosen model's name, or null if there are no models. */
  String model() {
    return (String) models.getSelectedItem();
  }

  String backend() {
    return (String) backends.getSelectedItem();
  }

  private void fill(Spinner spinner, List<String> items) {
    int chosen = items.indexOf(spinner.getSelectedItem());
    spinner.setAdapter(new ArrayAdapter<>(activity, android.R.layout.simple_spinner_dropdown_item, items));
    spinner.setSelection(Math.max(chosen, 0));
  }
}
