import numpy as np
from checked_session import CheckedSession
from decoding import decode_merged

# Start of transcript, English, transcribe, no timestamps.
WHISPER_PROMPT = [50258, 50259, 50359, 50363]
# In Piper's phoneme ids.
PAD, BEGIN, END = 0, 1, 2
HELLO = [20, 59, 24, 120, 27, 100]
WORLD = [3, 35, 120, 62, 122, 24, 17]


def test_whisper_decodes_with_a_merged_decoder(random):
    encoder, decoder = CheckedSession.of("whisper_encoder"), CheckedSession.of("whisper_decoder")
    for batch in [1, 2]:
        spectrogram = random.uniform(-1, 1, (batch, 80, 3000)).astype(np.float32)
        states = encoder.run(input_features=spectrogram)["last_hidden_state"]
        decode_merged(decoder, np.array([WHISPER_PROMPT] * batch), encoder_hidden_states=states)
    assert encoder.recompilations == decoder.recompilations == 0


def test_piper_speaks_without_noise():
    voice = CheckedSession.of("piper")
    for phonemes, slowness in [(HELLO, 1.0), (HELLO + WORLD, 1.3)]:
        ids = [symbol for phoneme in [BEGIN, *phonemes] for symbol in (phoneme, PAD)] + [END]
        scales = np.array([0.0, slowness, 0.0], np.float32)  # Noise in the sound, length, noise in the durations.
        sound = voice.run(input=np.array([ids]), input_lengths=np.array([len(ids)]), scales=scales)["output"]
        assert np.abs(sound).max() > 0.01
    assert voice.recompilations == 0
