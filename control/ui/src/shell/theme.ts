import { createStore } from "../lib/store";

const KEY = "sqlflow.theme";

/** `light`, `dark`, or `system`. */
export const theme = createStore(localStorage.getItem(KEY) ?? "system");

function show(): void {
  document.documentElement.dataset.theme = theme.get();
}

show();
theme.subscribe(() => {
  show();
  localStorage.setItem(KEY, theme.get());
});
