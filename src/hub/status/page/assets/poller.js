// Repeats a piece of work for as long as somebody is looking.

const REFRESH_MS = 2000;

export class Poller {
  static paused = false;
  #work;
  #timer = 0;
  #current = new AbortController();

  /** @param {(signal: AbortSignal) => Promise<void>} work It must draw nothing once the signal is aborted. */
  constructor(work) {
    this.#work = work;
  }

  /** Runs the work at once, even while paused. A run that is under way is given up, since its answer is older. */
  async start() {
    this.stop();
    const { signal } = (this.#current = new AbortController());
    try {
      await this.#work(signal);
    } finally {
      if (!signal.aborted) this.#rest();
    }
  }

  stop() {
    clearTimeout(this.#timer);
    this.#current.abort();
  }

  #rest() {
    this.#timer = setTimeout(() => (Poller.paused || document.hidden ? this.#rest() : this.start()), REFRESH_MS);
  }
}
