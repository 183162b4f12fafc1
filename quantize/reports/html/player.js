// One canvas of the player. Its child images are patches: each updates a rectangle at one step.
class Track {
  #context;
  #patches;
  #drawnCount = 0;

  constructor(canvas) {
    this.#context = canvas.getContext("2d");
    this.#patches = [...canvas.children].map((image) => {
      const [step, left, top, isBlended] = image.dataset.patch.split(" ").map(Number);
      const { naturalWidth: width, naturalHeight: height } = image;
      const isKeyFrame = !isBlended && width === canvas.width && height === canvas.height;
      return { image, step, box: [left, top, width, height], isBlended, isKeyFrame };
    });
  }

  drawStep(step) {
    const end = this.#patches.findLastIndex((patch) => patch.step <= step) + 1;
    const keyIndex = this.#patches.findLastIndex((patch) => patch.isKeyFrame && patch.step <= step);
    if (end < this.#drawnCount) {
      this.#context.reset();
      this.#drawnCount = 0;
    }
    const start = Math.max(this.#drawnCount, keyIndex);
    for (const { image, box, isBlended } of this.#patches.slice(start, end)) {
      if (!isBlended) this.#context.clearRect(...box);
      this.#context.drawImage(image, ...box);
    }
    this.#drawnCount = end;
  }
}

function startPlayer(player) {
  const [frameIndices, startTimes, [frameCount], [duration], [worstStep]] = [
    "frameIndices", "startTimes", "frameCount", "duration", "worstStep",
  ].map((name) => player.dataset[name].split(" ").map(Number));
  const tracks = [...player.querySelectorAll("canvas")].map((canvas) => new Track(canvas));
  const playButton = player.querySelector("[name=play]");
  const frameControl = player.querySelector("input");
  const formatSeconds = (milliseconds) => (milliseconds / 1000).toFixed(2);
  let currentStep;
  let animationRequest = null;

  function showStep(step) {
    if (step === currentStep) return;
    currentStep = frameControl.valueAsNumber = step;
    for (const track of tracks) track.drawStep(step);
    const [position, count] = [frameIndices[step] + 1, frameCount].map((n) => n.toLocaleString("en"));
    const time = `${formatSeconds(startTimes[step])} of ${formatSeconds(duration)} s`;
    const label = `Original frame ${position} of ${count} · ${time}`;
    player.querySelector(".position").textContent = label;
    frameControl.setAttribute("aria-valuetext", label);
  }

  // Both tracks follow the elapsed time, so a slow browser skips frames and does not drift.
  function play() {
    let origin;
    animationRequest = requestAnimationFrame(function advance(now) {
      origin ??= now - startTimes[currentStep];
      // Rounding must not move the first tick to just before the current frame.
      const time = (now - origin + 1e-3) % duration;
      showStep(startTimes.findLastIndex((startTime) => startTime <= time));
      animationRequest = requestAnimationFrame(advance);
    });
    playButton.textContent = "Pause";
  }

  function pause() {
    cancelAnimationFrame(animationRequest);
    animationRequest = null;
    playButton.textContent = "Play";
  }

  playButton.addEventListener("click", () => (animationRequest === null ? play() : pause()));
  frameControl.addEventListener("input", () => {
    pause();
    showStep(frameControl.valueAsNumber);
  });
  player.querySelector("[name=worst]").addEventListener("click", () => {
    pause();
    showStep(worstStep);
    document.querySelector(".crop")?.scrollIntoView({ block: "nearest" });
  });

  const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");
  reducedMotion.addEventListener("change", () => reducedMotion.matches && pause());
  showStep(reducedMotion.matches ? worstStep : 0);
  if (!reducedMotion.matches) play();
}

// The patches have no size until they are loaded.
addEventListener("load", () => document.querySelectorAll(".player").forEach(startPlayer));
