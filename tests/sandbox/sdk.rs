//! Games on the Agones SDK and the PlayFab GSDK.
