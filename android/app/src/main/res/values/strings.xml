<?xml version="1.0" encoding="utf-8"?>
<resources>
    <string name="add_photo">Add a photo</string>
    <string name="app_name">Dragonet</string>
    <string name="benchmark">Benchmark</string>
    <string name="message">Message</string>
    <string name="new_chat">New chat</string>
    <string name="no_microphone">The app may not use the microphone. Allow it in the system’s settings.</string>
    <string name="no_models">There is no model yet. Send one with\n\nadb push model.dgn %1$s/</string>
    <string name="no_picker">This device has no app that chooses photos.</string>
    <string name="record">Record</string>
    <string name="remove_photo">Remove the photo</string>
    <string name="run">Run</string>
    <string name="running">Running…</string>
    <string name="send">Send</string>
    <string name="speech">Speech</string>
    <string name="stop">Stop</string>
    <string name="tools">Tools</string>
</resources>
