// Starts the page. Each part is polled apart from the others, so a slow search delays no request.

const REQUESTS_POLL_MS = 700;
const RECORDS_POLL_MS = 1500;

async function repeat(work, pauseMs) {
  await work();
  setTimeout(repeat, pauseMs, work, pauseMs);
}

async function start() {
  history.scrollRestoration = "manual";
  await Promise.all([
    repeat(loadQuestions, REQUESTS_POLL_MS),
    repeat(() => document.hidden || loadRemembered(), RECORDS_POLL_MS),
  ]);
  await reportingFailure(restorePlace());
  addEventListener("pagehide", savePlace);
  repeat(() => document.hidden || reportingFailure(refreshCells()), RECORDS_POLL_MS);
}

start();
