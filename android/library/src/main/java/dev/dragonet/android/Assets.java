package dev.dragonet.android;

import android.content.Context;
import android.content.res.AssetFileDescriptor;
import dev.dragonet.DragonetException;
import dev.dragonet.LoadOptions;
import dev.dragonet.Program;
import java.io.IOException;

/** Loads programs straight from the APK, with no copy. */
public final class Assets {
  private Assets() {}

  /** Loads an asset. Prepared code and the self-test's verdict go in the app's code cache, which an update empties. */
  public static Program load(Context context, String name) {
    return load(context, name, new LoadOptions());
  }

  /** Loads an asset with options. The app's code cache is used unless they name another cache folder. */
  public static Program load(Context context, String name, LoadOptions options) {
    LoadOptions cached = options.withDefaultCacheDir(context.getCodeCacheDir());
    try (AssetFileDescriptor asset = context.getAssets().openFd(name)) {
      return Program.load(asset.getParcelFileDescriptor().getFd(), asset.getStartOffset(), asset.getLength(), cached);
    } catch (IOException failure) {
      throw new DragonetException(DragonetException.Code.IO_ERROR,
          "cannot map the asset " + name + " (" + failure.getMessage() + "); put it in src/main/assets, "
              + "and add androidResources.noCompress += \"dgn\" to the app's Gradle file");
    }
  }
}
