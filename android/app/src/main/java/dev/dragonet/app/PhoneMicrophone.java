package dev.dragonet.app;

import android.media.AudioFormat;
import android.media.AudioRecord;
import android.media.MediaRecorder;
import dev.dragonet.app.logic.Microphone;
import java.io.IOException;

/** The phone's microphone. The app must hold RECORD_AUDIO before it is opened. */
final class PhoneMicrophone implements Microphone {
  // Android promises only this rate on every phone. The runtime resamples.
  private static final int RATE = 44100;

  private AudioRecord audio;

  @Override
  public int sampleRate() {
    return RATE;
  }

  @Override
  public void open() throws IOException {
    int least = AudioRecord.getMinBufferSize(RATE, AudioFormat.CHANNEL_IN_MONO, AudioFormat.ENCODING_PCM_16BIT);
    try {
      audio = new AudioRecord(MediaRecorder.AudioSource.VOICE_RECOGNITION, RATE, AudioFormat.CHANNEL_IN_MONO,
          AudioFormat.ENCODING_PCM_16BIT, Math.max(least, RATE * Short.BYTES));
      audio.startRecording();
    } catch (IllegalArgumentException | IllegalStateException | SecurityException refused) {
      throw new IOException("cannot open the microphone: " + refused.getMessage(), refused);
    }
    if (audio.getRecordingState() != AudioRecord.RECORDSTATE_RECORDING) {
      throw new IOException("the microphone does not start; close the app that is using it");
    }
  }

  @Override
  public int read(short[] samples) throws IOException {
    int count = audio.read(samples, 0, samples.length);
    if (count < 0) {
      throw new IOException("the microphone failed with AudioRecord's error " + count + "; record again");
    }
    return count;
  }

  @Override
  public void close() {
    if (audio != null) {
      audio.release();
    }
  }
}
